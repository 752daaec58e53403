"""The worker processes of one engine.

Importing an engine takes longer than most laws, so it happens once:

    main process --spawns--> first process --forks--> a worker for `decoding`
                             (imports the  --forks--> a second worker for `decoding`
                              engine)      --forks--> a worker for `batch` ...

A forked worker serves one law, so no law sees what another has left in the engine, and a lost
worker is replaced at once. CUDA cannot be forked, and neither can a third party's backend, whose
constructor loads a model. There the first process serves every law itself, one request at a time.
"""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtpcheck._internal.install.console import CONSOLE
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.environments import environments_folder
from mtpcheck._internal.install.scheduler import Scheduler, usable_cores
from mtpcheck._internal.install.worker_process import (
    ForkedWorker,
    Message,
    RefusedError,
    SpawnedWorker,
    WorkerLostError,
    WorkerProcess,
)
from mtpcheck._internal.results.judgement import Coverage
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.capabilities import Capabilities

DEFAULT_TIMEOUT = 60.0
_SLOW_FACTOR = 10  # Importing an engine for the first time takes minutes.
_MOST_JOBS_BY_DEFAULT = 4  # Each job costs memory, and a container may hide its share of the cores.
_STACK_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')  # as faulthandler writes it


@dataclass(frozen=True)
class Reply:
    value: Any
    #: The lines with probes that ran for this request, by file.
    lines: Mapping[str, Sequence[int]]


#: It is given a request's engine, command and arguments, and a function that sends the request.
Interceptor = Callable[[Engine, str, Message, Callable[[], Reply]], Reply]


@dataclass(frozen=True)
class LawSetup:
    """What a worker tells of a law once that law is set up on the engine."""

    capabilities: Capabilities
    coverage: Coverage


class _FirstProcessLostError(RefusedError):
    """The process that imported the engine ended while one of its forks had a request."""


def can_fork(engine: Engine) -> bool:
    """On other systems than Linux, the libraries beneath torch do not survive a fork."""
    device = engine.choice.args.get("device", engine.choice.device)
    return engine.spec.forks and device in (None, "cpu") and sys.platform == "linux"


def jobs_for(engine: Engine, requested: int | None) -> int:
    """Decide how many workers may be busy at once.

    More jobs than cores would slow each scenario down, until one might be taken for a hang.
    """
    if not can_fork(engine):
        return 1
    # Each worker would load the user's model, which may fill the memory and use all cores.
    default = 1 if engine.users_weights else _MOST_JOBS_BY_DEFAULT
    return min(requested or default, usable_cores())


class WorkerPool:
    """Starts workers as they are needed. Any thread may send requests.

    Once the pool is closed, a request that is under way raises CancelledError.
    """

    def __init__(
        self,
        engine: Engine,
        log: Path,
        timeout: float = DEFAULT_TIMEOUT,
        tick: Callable[[], None] = lambda: None,
        jobs: int | None = 1,
        preload: Sequence[str] = (),
        also_cover: Sequence[Path] = (),
    ) -> None:
        """`tick` is called while a request waits. `preload` names the laws that will be run."""
        #: Changed files, whose every line gets a probe. It may be set until the import begins.
        self.also_cover = also_cover
        self.engine, self.log = engine, log
        #: Every request of `ask` passes through it, also in the pools of `for_model`.
        self.interceptor: Interceptor = lambda engine, command, arguments, send: send()
        self.scheduler = Scheduler(jobs_for(engine, jobs))
        #: What the engine said of itself when it was imported, as fields of `EngineInfo`.
        self.facts: dict[str, Any] = {}
        #: The lines that `count_lines` was given, by file: for the speculative code, for
        #: `also_cover`, and for each interpreted C++ file in which something ran.
        self.reached: dict[str, set[int]] = {}
        self._speculative_files: list[str] = []
        #: The replies to the import, under no law's name, and to the set-up of each law.
        self._start_up: list[tuple[str, Reply]] = []
        self._timeout, self._tick, self._preload = timeout, tick, preload
        self._starting = threading.RLock()
        self._first: SpawnedWorker | None = None
        self._import_requested = self._import_finished = False
        self._unusable: str | None = None
        self._describing = {law: threading.Lock() for law in engine.spec.laws}
        self._setups: dict[str, LawSetup] = {}
        self._lock = threading.Lock()
        self._idle: dict[WorkerProcess, str] = {}  # each with its law
        self._busy: dict[WorkerProcess, str] = {}
        self._closed = False

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def imported(self) -> str | None:
        """Where the engine is, once it has started."""
        return self.engine.url or self.facts.get("imported")

    @property
    def speculative_lines(self) -> dict[str, set[int]]:
        """The part of `reached` that is speculative code."""
        return {name: self.reached[name] for name in self._speculative_files}

    def start_up_lines(self, law: str) -> list[Mapping[str, Sequence[int]]]:
        """Return the lines that ran in the import, and while this law was set up."""
        return [reply.lines for own, reply in self._start_up if own in ("", law)]

    def for_model(self, engine: Engine) -> "WorkerPool":
        """Return a pool for the same code with another model or other arguments.

        It must be closed before this pool. Its lines do not count towards this pool's.
        """
        pool = (
            _ForkedPool(self, engine)
            if can_fork(self.engine)
            else WorkerPool(engine, self.log, self._timeout, self._wait, also_cover=self.also_cover)
        )
        pool.interceptor = self.interceptor
        return pool

    def begin_import(self) -> None:
        """Let the first process import the engine while the caller does other work."""
        with self._starting:
            if self._import_requested or self._unusable:
                return
            engine = self.engine
            options = self._backend_options()
            first = self._first or SpawnedWorker(engine.python, self.log, not engine.users_weights)
            self._first, self._import_requested = first, True
            first.laws.clear()
            first.send(
                {
                    "command": "start",
                    "environments": str(environments_folder()),
                    "backend": engine.spec.backend,
                    "package": None if engine.url else str(engine.package),
                    "plugin": engine.spec.plugin,
                    "options": {"shared_folder": first.scratch.name, **options},
                    "preload": list(self._preload) if can_fork(engine) else [],
                    "changed_files": self._changed_files(),
                }
            )

    def start(self) -> SpawnedWorker:
        """Wait until the engine is imported, and return the process that has imported it."""
        with self._starting:
            if self._closed:
                raise CancelledError
            if self._first and self._first.killed:
                self._end_first()
            if self._first and self._import_finished and self._first.exit_status() is not None:
                self._end_first()  # It died between two requests, so no scenario is to blame.
            self.begin_import()
            if self._first and not self._import_finished:
                self._finish_import(self._first)
            if self._first is None:
                raise RefusedError(self._unusable)
            return self._first

    def describe(self, law: str) -> LawSetup:
        """Set a law up, and return the engine's capabilities for it. They are asked for once."""
        with self._describing[law]:
            if law not in self._setups:
                try:
                    reply = self.ask(law, "describe_law", {"law": law}, slow=True)
                except WorkerLostError as error:
                    raise RefusedError(f"while the law was set up, {error}") from error
                self._setups[law] = from_json(LawSetup, reply.value)
            return self._setups[law]

    def ask(self, law: str, command: str, arguments: Message, slow: bool = False) -> Reply:
        """Send a request to a worker of this law, and wait for the reply in the calling thread.

        `slow` allows ten times as long as a scenario may take.
        """

        def send() -> Reply:
            try:
                return self._ask_once(law, command, arguments, slow)
            except _FirstProcessLostError:
                # No scenario runs in that process, so something else killed it. It starts again.
                return self._ask_once(law, command, arguments, slow)

        return self.interceptor(self.engine, command, arguments, send)

    def count_lines(self, reply: Reply) -> None:
        """Add a reply's lines to the coverage. The caller leaves out replies that it discards."""
        with self._lock:
            for filename, lines in reply.lines.items():
                self.reached.setdefault(filename, set()).update(lines)

    def finding_of_loss(self, check: str, error: WorkerLostError) -> Finding:
        """Describe a lost worker as a finding, at the innermost frame that is the engine's."""
        path = line = None
        function = ""
        for filename, number, name in _STACK_FRAME.findall(error.output):
            if Path(filename).is_relative_to(self.engine.package):
                path = Path(filename).relative_to(self.engine.root).as_posix()
                line, function = int(number), f"{name}()"
                break
        place = f", in {function}" if function else ""
        return Finding(
            check,
            "hang" if error.hung else "worker-died",
            "error",
            f"In this scenario, {error}{place}.",
            path,
            line,
            subject=function or "worker",
            notes=(Note("not shrunk", "each try would cost a restart of the engine"),),
            traceback=error.output or None,
        )

    def release(self, law: str | None = None) -> None:
        """End the forked workers of a law, or of all laws. Requests under way are cancelled."""
        self.cancel(law)
        with self._lock:
            idle = [worker for worker, own in self._idle.items() if law in (None, own)]
            for worker in idle:
                del self._idle[worker]
        for worker in idle:
            worker.end()

    def cancel(self, law: str | None) -> None:
        """End the forked workers that are busy with a law, or with any law."""
        with self._lock:
            for worker in [worker for worker, own in self._busy.items() if law in (None, own)]:
                del self._busy[worker]
                worker.kill()  # The thread that waits for its reply cleans up.

    def switch(self, engine: Engine) -> None:
        """Go on with another copy of the engine, in the same first process.

        The engine must be pure Python, and no request may be under way.
        """
        self.release()
        self._setups.clear()
        self.reached, self._speculative_files, self._start_up = {}, [], []
        self.engine, self._unusable = engine, None
        self._import_requested = self._import_finished = False

    def close(self) -> None:
        """End every process of this pool."""
        with self._lock:
            self._closed = True
        self.release()
        self.scheduler.close()
        with self._starting:
            self._end_first()

    def _ask_once(self, law: str, command: str, arguments: Message, slow: bool) -> Reply:
        with self._worker_for(law) as worker:
            # Setting up has its own time limit, and its failure is no finding.
            if law not in worker.laws:
                try:
                    self._set_up(worker, law)
                except WorkerLostError as error:
                    raise RefusedError(f"while the law was set up, {error}") from error
                worker.laws.add(law)
            return self._exchange(worker, command, arguments, slow)

    def _set_up(self, worker: WorkerProcess, law: str) -> None:
        self._count_start_up(law, self._exchange(worker, "set_up", {"law": law}, slow=True))

    def _count_start_up(self, law: str, reply: Reply) -> None:
        self._start_up.append((law, reply))
        self.count_lines(reply)

    def _backend_options(self) -> Message:
        engine, choice = self.engine, self.engine.choice
        return {
            "device": choice.device,
            "engine_args": choice.args,
            "url": engine.url,
            "model": engine.users_weights,
            "tiny": engine.tiny,
            "checkpoint": engine.checkpoint,
        }

    def _changed_files(self) -> list[str]:
        return [] if self.engine.url else list(map(str, self.also_cover))

    def _finish_import(self, first: SpawnedWorker) -> None:
        engine = self.engine
        try:
            reply = self._receive(first, slow=True)
        except (RefusedError, WorkerLostError) as error:
            problem = f"{engine.spec.name} did not start under {engine.python}: {error}"
            if engine.url:
                problem = str(error)
            if "ModuleNotFoundError" in str(error):
                problem += ". Give --python its interpreter; `mtpcheck setup` makes one."
        else:
            self.facts, self._speculative_files = reply.value["facts"], reply.value["files"]
            changed = self._changed_files()
            names = [*self._speculative_files, *changed]
            with self._lock:
                self.reached = {name: set() for name in names} | self.reached
            lines = {name: reply.lines.get(name, ()) for name in changed}
            self._count_start_up("", Reply(None, lines))
            if engine.url or self.facts["imported"] == str(engine.package):
                self._import_finished = True
                return
            problem = f"it imported {self.facts['imported']}, not {engine.package}"
        self._unusable = problem
        self._end_first()

    def _end_first(self) -> None:
        """Its forks go with it, since they share its scratch folder."""
        self.release()
        first, self._first = self._first, None
        self._import_requested = self._import_finished = False
        if first:
            first.end()

    @contextmanager
    def _worker_for(self, law: str) -> Iterator[WorkerProcess]:
        first = self.start()
        if not can_fork(self.engine):
            yield first
            return
        try:
            with self._fork_for(law, first) as worker:
                yield worker
        except (RefusedError, CancelledError) as error:
            if first.killed and not self._closed:
                raise _FirstProcessLostError("the process that forks the workers ended") from error
            raise

    @contextmanager
    def _fork_for(self, law: str, first: SpawnedWorker) -> Iterator[WorkerProcess]:
        worker = self._take_idle(law) or ForkedWorker(first, self.log)
        try:
            with self._lock:
                if self._closed:
                    raise CancelledError
                self._busy[worker] = law
            yield worker
        except (RefusedError, WorkerLostError):
            if worker not in self._busy:  # It was killed on purpose, which is no finding.
                raise CancelledError from None
            raise
        finally:
            with self._lock:
                is_reusable = self._busy.pop(worker, None) is not None and not worker.killed
                if is_reusable:
                    self._idle[worker] = law
            if not is_reusable:
                worker.end()

    def _take_idle(self, law: str) -> WorkerProcess | None:
        while True:
            with self._lock:
                worker = next((w for w, own in reversed(self._idle.items()) if own == law), None)
                if worker is None:
                    return None
                del self._idle[worker]
            if not worker.has_hung_up():
                return worker
            worker.end()  # It died between two requests, so no scenario is to blame.

    def _exchange(
        self, worker: WorkerProcess, command: str, arguments: Message, slow: bool
    ) -> Reply:
        worker.send({"command": command, **arguments})
        return self._receive(worker, slow)

    def _receive(self, worker: WorkerProcess, slow: bool) -> Reply:
        slow_limit = self._timeout * _SLOW_FACTOR
        limit = slow_limit if slow else self._timeout
        # A tiny model on a CPU starts within a second, so a start that hangs need not wait so long.
        starts_quickly = can_fork(self.engine) and not self.engine.users_weights
        reply = worker.receive(limit, self._wait, limit if starts_quickly else slow_limit)
        if "refused" in reply:
            raise RefusedError(reply["refused"])
        return Reply(reply["value"], reply["lines"])

    def _wait(self) -> None:
        if self._closed:
            raise CancelledError
        CONSOLE.attend()
        self._tick()


class _ForkedPool(WorkerPool):
    """Forks its workers from another pool's first process, and gives each its own model."""

    def __init__(self, parent: WorkerPool, engine: Engine) -> None:
        super().__init__(engine, parent.log, parent._timeout, parent._wait)
        self._parent, self.scheduler = parent, parent.scheduler

    def start(self) -> SpawnedWorker:
        if self._closed:
            raise CancelledError
        return self._parent.start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.release()

    def _set_up(self, worker: WorkerProcess, law: str) -> None:
        options = {"shared_folder": self.start().scratch.name, **self._backend_options()}
        reply = self._exchange(worker, "choose_model", {"options": options}, slow=True)
        self.facts, self._speculative_files = reply.value["facts"], reply.value["files"]
        with self._lock:
            names = [*self._speculative_files, *self._parent._changed_files()]
            self.reached = {name: set() for name in names} | self.reached
        self._count_start_up(law, reply)
        super()._set_up(worker, law)
