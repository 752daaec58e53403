"""The self-test stops a night on a faulty machine, and never for a bug in the engine."""

from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from mtpcheck._internal.commands.faults.definitions import Edit, load_faults
from mtpcheck._internal.commands.faults.trial import open_injector
from mtpcheck._internal.commands.nightly.self_test import self_test
from mtpcheck._internal.install.time_limit import TimeLimit
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.results.replay import load_replay
from mtpcheck._internal.results.result_file import load_run
from mtpcheck._internal.scenarios.capabilities import Capabilities, DecodingCapabilities

STEP = "        plan = self._scheduler.schedule()\n"
NO_KERNEL = Edit("_llm.py", STEP, f"        raise RuntimeError('no kernel image')\n{STEP}")
NO_SPACE = Edit("_llm.py", STEP, f"        raise OSError(28, 'No space left')\n{STEP}")
DIES = Edit("_llm.py", STEP, f"        __import__('os')._exit(7)\n{STEP}")
#: As with TF32, a result depends on the shape of its batch.
IMPRECISE = Edit(
    "engine/_sampler_output.py",
    "logits[rows, columns].log_softmax",
    "(logits[rows, columns] * (1 + 1e-3 * len(rows))).log_softmax",
)


@pytest.fixture(scope="module")
def injector(tmp_path_factory):
    with open_injector(tmp_path_factory.mktemp("log") / "worker.log") as injector:
        yield injector


@pytest.fixture(scope="module")
def sound_pool(tmp_path_factory):
    with open_injector(tmp_path_factory.mktemp("log") / "worker.log") as injector:
        yield injector.pool


@pytest.mark.parametrize(("edit", "rule"), [(NO_SPACE, "crash"), (DIES, "worker-died")])
def test_a_lack_of_resources_is_the_machines_fault(injector, edit, rule):
    with injector.injected([edit]):
        assert self_test(injector.pool, None).finding.rule == rule


@pytest.mark.parametrize(("edit", "rule"), [(NO_KERNEL, "crash"), (IMPRECISE, "wrong-logprob")])
def test_another_failure_is_the_machines_only_if_the_cpu_passes(injector, sound_pool, edit, rule):
    with injector.injected([edit]):
        assert self_test(injector.pool, sound_pool).finding.rule == rule
        assert self_test(injector.pool, injector.pool) is None
        assert self_test(injector.pool, None) is None


def test_a_sound_engine_passes_and_reports_each_of_its_starts(injector, monkeypatch):
    notices = []
    monkeypatch.setattr(TimeLimit, "set_starting", lambda limit, is_on: notices.append(is_on))
    with injector.injected([]):
        assert self_test(injector.pool, None) is None
    assert notices[:4] == [True, False, True, False]


def test_an_engine_that_always_speculates_is_not_said_to_have_been_tested():
    capabilities = Capabilities(decoding=DecodingCapabilities(always_speculates=True))
    server = SimpleNamespace(describe=lambda law: SimpleNamespace(capabilities=capabilities))
    with pytest.raises(RefusedError, match="cannot switch speculation off"):
        self_test(server, None)


@pytest.mark.slow
@pytest.mark.parametrize("fault", load_faults(), ids=lambda fault: fault.name)
def test_no_fault_of_the_catalogue_is_taken_for_the_machines(injector, fault):
    with injector.injected(fault.edits), suppress(RefusedError):  # The checks then run.
        assert self_test(injector.pool, injector.pool) is None


def test_a_failure_gives_no_finding_and_names_its_cause(nightly, edited):
    args = ("--checks", "metadata,decoding,sampling", "--profile", "quick", "--jobs", 1)
    done = nightly(edited(NO_SPACE), *args)
    run = load_run(Path("reports/latest/reference/result.json"))
    assert (done.status, run.findings) == (3, [])
    assert [check.verdict for check in run.checks[:3]] == ["pass", "not-run", "not-run"]
    for check in run.checks[1:3]:
        assert "the self-test failed" in check.reason
        assert "No space left" in check.reason
    stored = load_replay(Path("reports/latest/reference/replays/decoding-0.json"))
    assert stored.scenario["settings"]["drafts"] == 0


@pytest.mark.slow
def test_without_the_self_test_the_failure_is_a_finding(nightly, edited):
    args = ("--checks", "decoding", "--profile", "quick", "--no-self-test")
    assert "new error[decoding/crash]" in nightly(edited(NO_SPACE), *args).output
