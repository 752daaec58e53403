"""A finding gets suspects and a story from replays, and loses nothing if those fail."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from mtpcheck._internal.commands.faults.definitions import Edit, load_faults
from mtpcheck._internal.commands.faults.trial import open_injector
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.scenarios.batch import BatchScenario, Op
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling import SamplingScenario
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.locate import locator
from mtpcheck._internal.search.locate.locator import Change, Locator
from mtpcheck._internal.search.locate.source import EngineSource
from mtpcheck._internal.search.patch.changes import read_patch

pytestmark = pytest.mark.xdist_group("locator")

TWO_DRAFTS = DecodingScenario(Settings(drafts=2), (Request((20,), 3),))
PREEMPTING = DecodingScenario(
    Settings(drafts=1, preemption=True, block_size=4),
    tuple(Request(tuple(range(n, n + 6)), 14) for n in (1, 9)),
)
#: The renamed function is called from the faulty one's caller, whose old code no longer fits.
HARMLESS = [
    Edit("engine/_drafter.py", "    def _forward(", "    def _run_model("),
    Edit("engine/_drafter.py", "self._forward(next_tokens", "self._run_model(next_tokens"),
    Edit("engine/_drafter.py", "self._forward(drafts", "self._run_model(drafts"),
    Edit("engine/_drafter.py", "n = len(hidden)", "n = hidden.shape[0]"),
    Edit("engine/_verifier.py", "n, width = tokens.shape", "n, width = tuple(tokens.shape)"),
    Edit(
        "engine/_runner.py", "        batch = self.batch\n", "        batch = self.batch or None\n"
    ),
]


class Failure:
    """The first finding of one scenario on a faulty copy of the reference engine."""

    def __init__(self, pool, original, law, scenario):
        self.run, self.scenario = LawRun(pool, law, "ci", 0, lambda search: None), scenario
        self.source = EngineSource(pool.engine.root)
        patch = read_patch(original.root, pool.engine.root, "mtpref", ())
        pool.also_cover, self.change = patch.files, Change("main", original.root, patch)
        self.finding = self.run.play(scenario).findings[0]

    def located(self, since=False, **changes):
        with Locator(self.source, self.change if since else None) as one:
            return one.locate(replace(self.finding, **changes), self.scenario, self.run)


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    with open_injector(tmp_path_factory.mktemp("locate") / "log") as injector:
        original = injector.pool.engine

        @contextmanager
        def fail(fault, scenario, law="decoding", others=()):
            edits = load_faults([fault])[0].edits if isinstance(fault, str) else [fault]
            with injector.injected([*edits, *others]):
                yield Failure(injector.pool, original, law, scenario)

        yield fail


def functions(finding):
    return [suspect.function for suspect in finding.suspects]


def text_at(place):
    return place.excerpt.lines[place.line - place.excerpt.first].strip()


def test_code_that_only_the_failing_scenario_runs_is_suspected(failing):
    with failing("draft-positions-off-by-one", TWO_DRAFTS) as failure:
        finding = failure.located()
        assert "_one_token_each" in functions(finding)[:3]
        assert "passes with one draft" in finding.story
        assert "best guess" in finding.story
        assert finding == failure.finding
        again = failure.located()
        assert (again.suspects, again.story) == (finding.suspects, finding.story)


def test_the_story_names_the_state_that_a_preemption_lost_and_its_last_write(failing):
    with failing("resumed-row-not-rebuilt", PREEMPTING) as failure:
        finding = failure.located()
    assert "Request B was preempted in step" in finding.story
    assert "request B's state to differ is 'PersistentBatch.token_ids'" in finding.story
    assert "last written at mtpref/engine/_batch.py" in finding.story


def test_reverting_tells_the_bug_from_harmless_edits(failing):
    with failing("draft-positions-off-by-one", TWO_DRAFTS, others=HARMLESS) as failure:
        finding = failure.located(since=True)
        assert functions(finding)[0] == "_one_token_each"
        assert text_at(finding.suspects[0]) == "positions=(seq_lens - 2).clamp(min=0),"
        assert "Reverting _one_token_each() to main makes it pass" in finding.story
        assert "guess" not in finding.story
        assert not any(suspect.why.startswith("It mentions") for suspect in finding.suspects)
        # The old code has left nothing behind in the workers that judge.
        assert failure.run.judge.judge(TWO_DRAFTS).findings == [failure.finding]


def test_a_changed_default_is_not_cleared_by_a_reversion_that_keeps_it(failing):
    lengths = Edit(
        "engine/_drafter.py", "max_seq_len: int\n)", "max_seq_len: int, back: int = 2\n)"
    )
    use = Edit("engine/_drafter.py", "seq_lens - 1,", "(seq_lens - back).clamp(min=0),")
    with failing(lengths, TWO_DRAFTS, others=[use, *HARMLESS]) as failure:
        assert functions(failure.located(since=True))[0] == "_one_token_each"


def test_a_crash_has_its_stack_and_with_a_revision_the_change_behind_it(failing):
    scenario = DecodingScenario(Settings(drafts=2), (Request((20, 3), 12, accept=(0,)),))
    with failing("no-rollback", scenario, others=HARMLESS[:4]) as failure:
        plain, crash = failure.located(), failure.finding
        assert (plain.suspects[0].path, plain.suspects[0].line) == (crash.path, crash.line)
        assert "commit" not in functions(plain)[:2]
        assert functions(failure.located(since=True))[0] == "commit"


def test_a_library_beside_an_installed_engine_is_no_suspect(failing):
    with failing("draft-positions-off-by-one", TWO_DRAFTS) as failure:
        paths = ["mtpcheck/serve.py", "mtpref/_llm.py", "torch/module.py", "mtpref/__init__.py"]
        frames = [f'  File "{failure.source.root / path}", line 1, in call' for path in paths]
        crash = {"rule": "crash", "path": paths[-1], "line": 1, "traceback": "\n".join(frames)}
        suspects = failure.located(**crash).suspects
    assert [suspect.path for suspect in suspects[:2]] == ["mtpref/__init__.py", "mtpref/_llm.py"]
    assert all(suspect.path.startswith("mtpref/") for suspect in suspects)


@pytest.mark.parametrize(
    ("fault", "law", "scenario", "function"),
    [
        (
            "swap-through-views",
            "batch",
            BatchScenario((Op("add", "A"), Op("add", "B", phase="decode"), Op("reorder"))),
            "PersistentBatch.swap",
        ),
        (
            "penalties-read-one-too-far",
            "sampling",
            SamplingScenario((Params(repetition_penalty=3.0),), rounds=2),
            "_penalize",
        ),
    ],
)
def test_other_laws_have_suspects_too(failing, fault, law, scenario, function):
    with failing(fault, scenario, law) as failure:
        assert functions(failure.located())[0] == function


def test_what_goes_wrong_in_locating_costs_only_the_suspects(failing, monkeypatch):
    asked = []

    def refuse(pool, law, command, arguments):
        asked.append(command)
        raise RefusedError("out of time")

    with failing("stale-max-seq-len", TWO_DRAFTS) as failure:
        monkeypatch.setattr(locator, "_ask", refuse)
        assert "Drafter.propose" in functions(failure.located(since=True, known=True))
        assert not asked  # A known finding is worth no replay.
        assert "Drafter.propose" in functions(failure.located())
        with Locator(failure.source) as one:
            for _ in range(30):
                one.locate(failure.finding, TWO_DRAFTS, failure.run)
        assert len(asked) == 2  # The replays of one law are limited.
        monkeypatch.setattr(locator, "rank_suspects", lambda *arguments: 1 / 0)
        assert failure.located() == failure.finding
        assert "ZeroDivisionError" in failure.run.pool.log.read_text()
