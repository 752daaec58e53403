"""`--against-cpu`, with made-up judgements and with a reference engine that acts as a GPU's."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands.budget import Budget
from mtpcheck._internal.commands.nightly import night
from mtpcheck._internal.commands.nightly.answers import Answers
from mtpcheck._internal.commands.nightly.cpu_path import compare_devices, on_cpu
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import Reply, WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.results.history import History
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.results.result_file import load_run
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.judge import Judge

SCENARIOS = [DecodingScenario(Settings(), (Request((5,), n),)) for n in range(1, 26)]


@pytest.fixture
def compared(monkeypatch, tmp_path, clock):
    """`gpu` and `cpu` give the rule that a scenario breaks there, by its `max_tokens`."""

    def compare(gpu, cpu, seconds=100):
        def answer(pool, law, command, arguments, slow):
            clock.now += 1
            rules = cpu if pool.engine.choice.device == "cpu" else gpu
            rule = rules.get(arguments["scenario"]["requests"][0]["max_tokens"])
            if rule == "refused":
                raise RefusedError("out of reach")
            findings = [Finding(law, rule, "error", "Wrong.", subject="x")] if rule else []
            return Reply({**asdict(Judgement(findings)), "conditions": {}}, {})

        monkeypatch.setattr(WorkerPool, "_ask_once", answer)
        monkeypatch.setattr(WorkerPool, "start", lambda pool: None)
        monkeypatch.setattr(WorkerPool, "describe", lambda pool, law: None)
        engine, answers = find_engine(EngineChoice(device="cuda")), Answers()
        pools = [WorkerPool(one, tmp_path / "log") for one in (engine, on_cpu(engine))]
        for pool in pools:
            pool.interceptor = answers
        for scenario in SCENARIOS:
            Judge(pools[0], "decoding").judge(scenario)
        return compare_devices(*pools, answers, ["decoding"], "quick", Budget.of(seconds))

    return compare


def test_the_same_outcomes_pass_even_if_they_are_failures(compared):
    check = compared({3: "wrong-token"}, {3: "wrong-token"}).check
    assert (check.verdict, check.cases) == ("pass", 25)
    assert check.notes[0].text == "decoding: of 25 scenarios, 24 pass on both, 1 fail on both"


@pytest.mark.parametrize(("rule", "device"), [("gpu-only", "cuda"), ("cpu-only", "cpu")])
def test_a_failure_on_one_device_is_an_error_with_its_smallest_scenario(compared, rule, device):
    failing = {9: "wrong-token", 4: "wrong-token"}
    attempt = compared(failing, {}) if device == "cuda" else compared({}, failing)
    ((finding, replay),) = attempt.findings
    assert (attempt.check.verdict, finding.rule, finding.severity) == ("fail", rule, "error")
    assert json.loads(replay)["found_on"]["device"] == device
    assert json.loads(replay)["scenario"]["requests"][0]["max_tokens"] == 4


def test_a_failure_that_the_cpu_shows_in_another_scenario_is_a_warning(compared):
    attempt = compared({3: "wrong-token", 4: "wrong-token"}, {3: "wrong-token"})
    assert (attempt.check.verdict, attempt.findings[0][0].severity) == ("pass", "warning")


def test_what_only_the_interpreter_looks_for_is_no_disagreement(compared):
    attempt = compared({}, {3: "out-of-bounds"})
    assert (attempt.check.verdict, attempt.findings) == ("pass", ())
    assert "1 show a kernel's fault" in attempt.check.notes[0].text


@pytest.mark.parametrize("cause", ["refused", "hang"])
def test_a_cpu_that_could_not_play_enough_earns_no_pass(compared, cause):
    attempt = compared({}, dict.fromkeys(range(10), cause))
    assert (attempt.check.verdict, attempt.check.cases, attempt.findings) == (
        "inconclusive",
        16,
        (),
    )


def test_with_little_time_the_gpus_failures_are_compared_first(compared):
    attempt = compared({25: "crash"}, {}, seconds=1)
    assert (attempt.check.verdict, attempt.check.cases, attempt.is_cut) == ("fail", 1, True)


def test_it_needs_a_gpu(nightly):
    done = nightly("--against-cpu")
    assert (done.status, "does not go with --cpu" in done.output) == (2, True)


@pytest.mark.slow
def test_a_night_shows_a_crash_that_only_the_gpu_has(gpu_test_file, edited, monkeypatch, capsys):
    """The device "cpu:0" stands for the GPU. As on a real one, no worker is forked."""
    monkeypatch.setattr(night, "gpu_name", lambda: "a made-up GPU")
    step = "        plan = self._scheduler.schedule()\n"
    guard = "assert (self._config.device, self._config.num_speculative_tokens) != ('cpu:0', 3)"
    root = edited(("_llm.py", step, f"        {guard}\n{step}"))
    options = "--against-cpu --engine-arg device=cpu:0 --checks metadata,decoding --profile quick"
    assert main(["nightly", str(root), *options.split(), "--seed", "0"]) == 1
    output, run = capsys.readouterr().out, load_run(Path("reports/latest/reference/result.json"))
    assert [(f.check, f.rule) for f in run.errors] == [
        ("decoding", "crash"),
        ("cpu_path", "gpu-only"),
    ]
    assert "new error[cpu_path/gpu-only]" in output
    for text in (
        output,
        *(Path("reports/latest", n).read_text() for n in ("index.html", "summary.md")),
    ):
        assert "fail on the GPU alone" in text
    assert main(["replay", str(Path("reports/latest/reference", run.errors[1].replay))]) == 1
    assert History(Path("reports/history")).nights()[0].runs[0].errors[1].check == "cpu_path"
