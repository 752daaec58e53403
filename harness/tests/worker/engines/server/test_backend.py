"""`mtpcheck run` and `mtpcheck compare` on a server."""

import pytest

QUICK = ("--profile", "quick")


def test_a_server_with_no_extensions_is_read_through_the_tokenizer(server, checked, tiny_model):
    server.owner = "someone"
    done = checked("compare", server.url, "reference", "--model", tiny_model, *QUICK)
    assert done.returncode == 0, done.stdout


def test_a_server_with_no_extensions_needs_a_tokenizer(server, checked):
    server.owner = "someone"
    assert "no token ids" in checked("run", server.url).run.checks[0].reason


def test_a_correct_server_passes_with_its_draft_logprobs_checked(server, checked):
    server.draft_logprobs = True
    done = checked("run", server.url, *QUICK)
    assert done.verdicts == {"decoding": "pass"}
    assert "draft_logprobs=1" in done.run.checks[0].mixes.values


def test_draft_logprobs_of_another_request_fail(server, checked):
    history = []

    def from_an_earlier_request(entries):
        if not entries:
            return entries
        history.append(entries)
        return history[-3:][0]

    server.draft_logprobs, server.edit_draft_logprobs = True, from_an_earlier_request
    findings = checked("run", server.url, *QUICK).run.findings
    found = {(finding.rule, finding.subject.split()[0]) for finding in findings}
    assert found == {("wrong-logprob", "draft_logprobs")}


def test_a_stream_that_loses_tokens_fails(server, checked):
    server.events_per_stream = 1
    assert checked("run", server.url, *QUICK).verdicts == {"decoding": "fail"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [((), "error biased"), (("--left-arg", "lossy=true"), "warning lossy")],
)
def test_lossy_sampling_is_reported_with_its_size(server, checked, tiny_model, options, expected):
    server.edit_params = lambda params: params | {"top_k": params["top_k"] or 2}
    done = checked("compare", server.url, "reference", "--model", tiny_model, *QUICK, *options)
    (finding,) = done.run.findings
    assert f"{finding.severity} {finding.rule}" == expected
    assert "total variation is about 0." in finding.message
