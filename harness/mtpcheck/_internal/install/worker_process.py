"""A worker process as its parent sees it: ask, and get an answer, a refusal or a death."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mtpcheck._internal.install.engines import Engine

DEFAULT_TIMEOUT = 60.0
_START_FACTOR = 10  # importing an engine for the first time takes minutes
_LAST_LINES = 40
# Its input ends when the parent does, even if that is killed outright. It then clears up.
_WATCHDOG = 'read -r line; kill -s KILL -- "-$1"; rm -rf -- "$2"'


class RefusedError(Exception):
    """The worker could not do it. That says nothing about the engine's code."""


class WorkerLostError(Exception):
    """The worker died or hung. `output` is what it wrote since the request, stack included."""

    def __init__(self, what: str, output: str, hung: bool) -> None:
        super().__init__(what)
        self.output, self.hung = output, hung


class Worker:
    """One engine in one configuration. It starts when first asked, and again after a loss."""

    def __init__(
        self,
        engine: Engine,
        log: Path,
        timeout: float = DEFAULT_TIMEOUT,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        self.engine, self.log = engine, log
        self.facts: dict[str, Any] = {}
        #: The lines that were reached in each file of speculative code, by all processes so far.
        self.reached: dict[str, set[int]] = {}
        self._timeout, self._tick = timeout, tick
        self._process: _Process | None = None
        self._imported = False
        self._unusable: str | None = None

    @property
    def imported(self) -> str | None:
        """Where the engine is, once it has started."""
        return self.engine.url or self.facts.get("imported")

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def ask(self, do: str, slow: bool = False, **arguments: Any) -> Any:
        """`slow` allows for imports and set-up, and so for far more time than a scenario."""
        process = self.start()
        limit = self._timeout * (_START_FACTOR if slow else 1)
        try:
            answer = process.exchange({"do": do, **arguments}, limit, self._tick)
        except BaseException:
            self.stop()
            raise
        if "refused" in answer:
            raise RefusedError(answer["refused"])
        for filename, line in answer["lines"]:
            self.reached[filename].add(line)
        return answer["value"]

    def start(self) -> "_Process":
        if self._unusable:
            raise RefusedError(self._unusable)
        if self._process and self._imported:
            return self._process
        engine, choice = self.engine, self.engine.choice
        process = self._process or _Process(engine.python, self.log, tiny=choice.model is None)
        self._process, self._imported = process, True
        options = {"model": choice.model, "device": choice.device, "engine_args": choice.args}
        options |= {"checkpoint": engine.checkpoint, "url": engine.url}
        try:
            started = self.ask(
                "start",
                slow=True,
                backend=engine.kind.backend,
                package=str(engine.package),
                plugin=engine.kind.plugin,
                options={"scratch": process.scratch.name, **options},
            )
        except (RefusedError, WorkerLostError) as error:
            self._unusable = f"{engine.kind.name} did not start under {engine.python}: {error}"
            if engine.url:
                self._unusable = str(error)
            if "ModuleNotFoundError" in str(error):
                self._unusable += ". Give --python its interpreter; `mtpcheck setup` makes one."
        else:
            self.facts = started["facts"]
            self.reached = {name: self.reached.get(name, set()) for name in started["files"]}
            if self.facts["imported"] == str(engine.package):
                return process
            self._unusable = f"it imported {self.facts['imported']}, not {engine.package}"
        self.stop()
        raise RefusedError(self._unusable)

    def switch(self, engine: Engine) -> None:
        """Go on with another copy of the engine, in the same process. It must be pure Python."""
        self.engine, self._imported, self._unusable = engine, False, None

    def has_died(self) -> bool:
        """Whether the process ended while it had no request, as when someone kills it."""
        return self._process is not None and self._process.ended()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.end()


def watchdog(group: int, scratch: str) -> subprocess.Popen[bytes]:
    """Ends a process group and deletes its folder, once this process ends or closes its input."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "mtpcheck-watchdog", str(group), scratch],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


class _Process:
    """It leads a process group, so that whatever the engine starts ends with it."""

    def __init__(self, python: str, log: Path, tiny: bool) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="mtpcheck-", ignore_cleanup_errors=True)
        self._log = log
        env = {**os.environ, "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        env |= {"TMPDIR": self.scratch.name, "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
        if tiny:
            env.setdefault("OMP_NUM_THREADS", "1")  # threads only slow a tiny model
        their_requests, self._requests = os.pipe()
        self._answers, their_answers = os.pipe()
        theirs = (their_requests, their_answers)
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                [python, str(Path(__file__).parents[1] / "worker/main.py"), *map(str, theirs)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.scratch.name,
                env=env,
                pass_fds=theirs,
                start_new_session=True,
            )
        for descriptor in theirs:
            os.close(descriptor)
        self._watchdog = watchdog(self._child.pid, self.scratch.name)

    def ended(self) -> bool:
        return self._child.poll() is not None

    def exchange(self, request: dict[str, Any], limit: float, tick: Callable[[], None]) -> Any:
        since = self._log.stat().st_size
        deadline = time.monotonic() + limit
        with suppress(BrokenPipeError), os.fdopen(self._requests, "w", closefd=False) as pipe:
            print(json.dumps(request), file=pipe)
        answer = b""
        while not answer.endswith(b"\n"):
            readable = select.select([self._answers], [], [], 0.5)[0]
            chunk = os.read(self._answers, 1 << 20) if readable else b""
            answer += chunk
            if not chunk and (readable or self.ended()):
                raise WorkerLostError(self._cause_of_death(), self._output(since), hung=False)
            if not chunk and time.monotonic() > deadline:
                self._child.send_signal(signal.SIGUSR1)  # it writes its stack
                time.sleep(0.5)
                what = f"the worker gave no answer in {limit:g} s"
                raise WorkerLostError(what, self._output(since), hung=True)
            tick()
        return json.loads(answer)

    def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._watchdog.kill()
        self._watchdog.communicate()
        self._child.wait()
        for descriptor in (self._requests, self._answers):
            os.close(descriptor)
        self.scratch.cleanup()

    def _cause_of_death(self) -> str:
        try:
            status = self._child.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "the worker closed its pipe"
        if status < 0:
            return f"the worker was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"the worker exited with status {status}"

    def _output(self, since: int) -> str:
        with self._log.open("rb") as log:
            log.seek(since)
            lines = log.read().decode(errors="replace").splitlines()
        return "\n".join(lines[-_LAST_LINES:])
