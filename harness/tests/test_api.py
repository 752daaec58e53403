"""Third-party backends: the example in `examples/`, and the errors for a backend with a mistake."""

import importlib.util
import shutil
import tomllib
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.results.result_file import load_run
from mtpcheck_testkit.toy_engine import TOY_BACKEND, TOY_ENGINE, write_distribution

EXAMPLE = Path(__file__).parents[2] / "examples" / "transformers_backend"
DECODING = ("--checks", "decoding", "--profile", "quick")


@pytest.fixture
def checked(tmp_path, capsys):
    """Runs `mtpcheck run` in this process.

    The worker does not inherit this process's `sys.path`, and must find the backend without it.
    """

    def run(*args):
        status = main([*map(str, args), "--out", str(tmp_path / "out")])
        result, stdout = load_run(tmp_path / "out/result.json"), capsys.readouterr().out
        verdicts = {check.check: check.verdict for check in result.checks}
        return SimpleNamespace(returncode=status, run=result, verdicts=verdicts, stdout=stdout)

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Returns a function that installs a module and its entry points, as pip would."""

    def install_backend(name, source, entry_points):
        monkeypatch.syspath_prepend(write_distribution(tmp_path, name, source, entry_points))

    return install_backend


@pytest.fixture
def toy(install, tmp_path):
    """Returns a function that makes a toy checkout, with an edit to the engine or its backend."""

    def make(old="", new="", entry_point="toy_backend:Toy"):
        assert old in TOY_ENGINE + TOY_BACKEND
        install("toy_backend", TOY_BACKEND.replace(old, new), {"toy": entry_point})
        (tmp_path / "checkout/src/toy").mkdir(parents=True)
        (tmp_path / "checkout/src/toy/__init__.py").write_text(TOY_ENGINE.replace(old, new))
        return tmp_path / "checkout"

    return make


@pytest.fixture
def example(install):
    points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    source = (EXAMPLE / "mtpcheck_transformers.py").read_text()
    install("mtpcheck_transformers", source, points["mtpcheck.backends"])


@pytest.mark.slow
def test_the_example_passes_on_transformers(example, checked):
    done = checked("run", "transformers", *DECODING)
    assert (done.returncode, done.verdicts) == (0, {"decoding": "pass"}), done.stdout
    assert done.run.engine.runner == "AssistedGeneration"


def test_the_example_catches_rejected_drafts_left_in_the_cache(example, checked, tmp_path):
    package = Path(importlib.util.find_spec("transformers").origin).parent
    copy = tmp_path / "checkout" / "transformers"
    shutil.copytree(package, copy, ignore=shutil.ignore_patterns("models", "utils.*.pyc"))
    (copy / "models").symlink_to(package / "models")
    loop, old = copy / "generation/utils.py", "_to_crop = candidate_length - n_matches"
    assert old in loop.read_text()
    loop.write_text(loop.read_text().replace(old, "_to_crop = 0"))
    done = checked("run", copy.parent, *DECODING)
    assert done.returncode == 1, done.stdout
    assert all("drafts" in finding.subject or finding.path for finding in done.run.errors)


def test_a_correct_engine_passes_the_source_checks_and_decoding(toy, checked):
    done = checked("run", toy(), "--profile", "quick")
    assert done.verdicts == dict.fromkeys(("calls", "aliasing", "init", "decoding"), "pass"), (
        done.stdout
    )


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("right[: accepted + 1]", "[*guesses, right[-1]][: accepted + 1]", "wrong-token"),
        ("zip(guesses, right)", "zip(guesses[:1], right)", "wrong-acceptance"),
        ("tokens[:count]", "tokens", "wrong-end"),
        ("-1.0 - n for", "-8.0 + n for", "not-the-best"),
        ("-1.0 - n for", "-0.1 * n for", "wrong-logprob"),
        ("last = tokens[-1]", "last = tokens[-1] + 0 // (drafts - 2)", "crash"),
    ],
)
def test_a_bug_in_the_engine_is_a_finding(toy, checked, old, new, rule):
    done = checked("run", toy(old, new), *DECODING)
    assert [finding.rule for finding in done.run.errors] == [rule]


def test_the_trace_has_every_round_of_a_request(toy, checked):
    done = checked("run", toy("= tokens[-1]", "= tokens[-1] + (drafts > 0)"), *DECODING)
    (finding,) = done.run.errors
    rows = [row for _, row in finding.trace.of_request(finding.request)]
    tokens = [token for row in rows for token in row.new_tokens]
    assert len(rows) > 1
    assert tokens == list(finding.picture.divergence.got.tokens)
    assert [row.start for row in rows] == [0, *accumulate(len(r.new_tokens) for r in rows[:-1])]
    assert "in step 0" not in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("(Backend)", "", "is not a subclass of mtpcheck.api.Backend"),
        ("vocab_size = 32", "pass", "Toy.vocab_size is None"),
        ("vocab_size = 32", "vocab_size = 32; supports = ['beams']", "Toy.supports has beams"),
        ("vocab_size = 32", "vocab_size = 32; tolerance = 1e999", "Toy.tolerance is inf"),
        ("request.prompt[-1]", "5", "ignores its prompt"),
        ("range(8)", "range(1)", "no top logprobs"),
        ("return done", "return done[1:]", "one Completion for each request"),
        ("request.max_tokens", "request.length", "AttributeError"),
        ("accepted in rounds]", "accepted in rounds[:0]]", "rounds do not add up"),
    ],
)
def test_a_mistake_in_the_backend_gives_no_verdict_and_no_finding(toy, checked, old, new, cause):
    done = checked("run", toy(old, new), *DECODING)
    assert (done.returncode, done.run.findings) == (3, [])
    assert cause in done.run.checks[0].reason


def test_an_entry_point_with_a_missing_module_is_a_usage_error(toy, capsys):
    assert main(["run", str(toy(entry_point="absent:Toy"))]) == 2
    assert "the entry point 'toy = absent:Toy'" in capsys.readouterr().err


def test_doctor_refuses_a_backend_that_starts_and_cannot_play_a_scenario(toy, capsys):
    status = main(["doctor", str(toy("return done", "return done[1:]"))])
    assert status == 3
    assert "decoding  cannot run   generate() did not return" in capsys.readouterr().out
