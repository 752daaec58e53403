from mtpcheck.backends._serving import Logprob, Output
from mtpcheck.compare._divergence import compare_outputs


def output(token, margin):
    entries = [
        Logprob(7, -0.1, 1),
        Logprob(token, -1.0, 1, (token, 3 - token), (-1.0, -1.0 - margin)),
    ]
    return Output([7, token], "length", entries)


def test_tokens_may_part_at_a_near_tie_only():
    tie = compare_outputs((5,), output(1, 1e-5), output(2, 1e-5), noise=1e-4)
    assert (tie.finding, tie.near_tie, tie.positions) == (None, True, 1)
    bug = compare_outputs((5,), output(1, 1e-5), output(2, 0.5), noise=1e-4)
    assert bug.finding.rule == "other-token"


def test_speculation_changes_nothing(checked):
    done = checked("compare", "reference", "reference", "--left-arg", "num_speculative_tokens=0")
    assert (done.returncode, done.run.checks[0].cases) == (0, 12 * 32)


def test_a_slightly_other_model_is_seen_in_its_logprobs(checked, edited):
    root = edited(("models/_model.py", "return logits.float()", "return logits.float() * 1.01"))
    done = checked("compare", "reference", root)
    assert (done.returncode, [f.rule for f in done.run.findings]) == (1, ["other-logprob"])
