"""Sound servers pass, and each broken one fails or gets no verdict, with the cause named.

The server here has a model with no weights, whose logits are seeded by the tokens so far. A test
breaks it by overriding one method.
"""

import json
import math
import threading
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.results.result_file import load_run

VOCABULARY, END_TOKEN = 100, 2


class Sound:
    """A speculating float32 server in vLLM's dialect."""

    owner, counter_prefix, acceptance = "vllm", "vllm:spec_decode_num", 0.5
    end_token_boost = 0.0

    def __init__(self):
        self.drafted = self.accepted = 0
        self.times_asked = Counter()

    def logits(self, context, body):
        logits = 2 * np.random.default_rng(zlib.crc32(bytes(context))).normal(size=VOCABULARY)
        logits[END_TOKEN] += self.end_token_boost
        return logits

    def adjust(self, logits, tokens, body):
        counts = np.bincount(tokens, minlength=VOCABULARY)
        logits = logits - body["frequency_penalty"] * counts
        logits -= body["presence_penalty"] * (counts > 0)
        for token, bias in body.get("logit_bias", {}).items():
            logits[int(token)] += bias
        if len(tokens) < body.get("min_tokens", 0):
            logits[body["stop_token_ids"]] = -np.inf
        return logits

    def choose(self, logits, tokens, body):
        if body["temperature"] and body.get("top_k") != 1:
            logits = np.where(logits >= np.sort(logits)[-body.get("top_k", 0)], logits, -np.inf)
            noise = self.sampler(tokens, body).gumbel(size=VOCABULARY)
            logits = logits / body["temperature"] + noise
        return int(logits.argmax())

    def sampler(self, tokens, body):
        return np.random.default_rng([body["seed"], len(tokens)])

    def report(self, logits, adjusted):
        return logits - np.logaddexp.reduce(logits)

    def finish_reason(self, tokens, body):
        stops = [*body.get("stop_token_ids", ()), *([] if body.get("ignore_eos") else [END_TOKEN])]
        if tokens and tokens[-1] in stops:
            return "stop"
        return "length" if len(tokens) == body["max_tokens"] else None

    def generate(self, body):
        tokens, rows = [], []
        while not (reason := self.finish_reason(tokens, body)):
            logits = self.logits(body["prompt"] + tokens, body)
            adjusted = self.adjust(logits, tokens, body)
            tokens.append(self.choose(adjusted, tokens, body))
            rows.append(self.report(logits, adjusted))
        return tokens, rows, reason

    def name_of(self, token):
        return f"token_id:{token}"

    def choice(self, body):
        tokens, rows, reason = self.generate(body)
        self.drafted += 2 * len(tokens)
        self.accepted += int(2 * len(tokens) * self.acceptance)
        choice = {"finish_reason": reason}
        if body.get("return_token_ids"):
            choice["token_ids"] = tokens
        if "logprobs" in body:
            pairs = list(zip(tokens, rows, strict=True))
            choice["logprobs"] = {
                "tokens": [self.name_of(token) for token in tokens],
                "token_logprobs": [row[token] for token, row in pairs],
                "top_logprobs": [
                    {
                        self.name_of(t): row[t]
                        for t in (*np.argsort(-row)[: body["logprobs"]], token)
                    }
                    for token, row in pairs
                ],
            }
        return choice

    def metrics(self):
        counts = {"draft": self.drafted, "accepted": self.accepted}
        return "".join(f"{self.counter_prefix}_{n}_tokens_total {c}\n" for n, c in counts.items())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        engine = self.server.engine
        models = {"data": [{"id": "toy", "owned_by": engine.owner}]}
        self.send(engine.metrics() if self.path == "/metrics" else json.dumps(models))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            reply = json.dumps({"choices": [self.server.engine.choice(body)]})
        self.send(f"data: {reply}\n\ndata: [DONE]\n\n" if body["stream"] else reply)

    def send(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def serve():
    """Returns a function that starts a server, and gives its URL."""
    servers = []

    def start(kind):
        server = Server(("127.0.0.1", 0), Handler)
        server.engine, server.lock = kind(), threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def verdict_of(tmp_path):
    """Returns a function that runs a command with one check, and gives what that check says."""

    def run(*arguments):
        main([*arguments, "--profile", "quick", "--out", str(tmp_path / "out")])
        result = load_run(tmp_path / "out/result.json")
        [check] = result.checks
        texts = [check.reason or "", *(f.message for f in result.findings)]
        texts += [note.text for note in check.notes]
        return SimpleNamespace(verdict=check.verdict, text="\n".join(texts))

    return run


def in_company(body):
    """The client streams every second one of its concurrent requests, and never a lone one."""
    return body["stream"]


def noise(size, context, body):
    """It differs between requests, and does not depend on the order in which they arrive."""
    request = zlib.crc32(json.dumps(body, sort_keys=True).encode())
    return np.random.default_rng([request, *context]).normal(0, size, VOCABULARY)


class SixteenBits(Sound):
    def logits(self, context, body):
        noisy = super().logits(context, body) + noise(0.02, context, body)
        return np.round(noisy * 16) / 16


class SixteenBitsWithFloat32Head(Sound):
    def logits(self, context, body):
        return super().logits(context, body) + noise(0.01, context, body)


class SixteenBitsWithTextForTokens(SixteenBits):
    def name_of(self, token):
        return f"t{token}"


class TiesOfThreeWithTextForTokens(SixteenBitsWithTextForTokens):
    """After a near tie, nothing tells which of the two other texts is the token that lost."""

    def logits(self, context, body):
        logits = super().logits(context, body)
        if len(context) % 7 == 0:
            exact = Sound.logits(self, context, body)
            best = np.argsort(exact)[-3:]
            logits[best] += np.round((exact.max() + 1 - exact[best]) * 16) / 16
        return logits


class WithByteTokens(Sound):
    """Every fourth token is part of a character, so all of those have the same text."""

    def name_of(self, token):
        return f"t{token}" if token % 4 else "\N{REPLACEMENT CHARACTER}"


class EndsOften(Sound):
    """A server with no extensions, which therefore cannot ignore the end token."""

    owner, end_token_boost = "someone", 2.5


class HidesTheEndToken(EndsOften):
    def generate(self, body):
        tokens, rows, reason = super().generate(body)
        return (tokens[:-1], rows[:-1], reason) if reason == "stop" else (tokens, rows, reason)


class EndsOftenInSixteenBits(EndsOften, SixteenBits):
    pass


class ReportsPenalisedLogprobs(Sound):
    def report(self, logits, adjusted):
        return super().report(np.maximum(adjusted, -99), adjusted)


@pytest.mark.parametrize(
    "kind",
    [Sound, SixteenBits, SixteenBitsWithFloat32Head, SixteenBitsWithTextForTokens, EndsOften,
     HidesTheEndToken, EndsOftenInSixteenBits, ReportsPenalisedLogprobs, WithByteTokens,
     TiesOfThreeWithTextForTokens],
)  # fmt: skip
def test_a_sound_server_passes(serve, verdict_of, kind):
    done = verdict_of("run", serve(kind))
    assert done.verdict == "pass", done.text


class OffInCompany(Sound):
    """It swaps the best two tokens where they are close, and moves every logprob."""

    shift = 0.4

    def report(self, logits, adjusted):
        return super().report(logits, adjusted) - self.shift * self.is_off

    def logits(self, context, body):
        logits, self.is_off = super().logits(context, body), in_company(body)
        pair = np.argsort(logits)[-2:]
        if self.is_off and np.ptp(logits[pair]) < self.shift:
            logits[pair] = logits[pair[::-1]]
        return logits


class OffInCompanyInSixteenBits(OffInCompany, SixteenBitsWithFloat32Head):
    pass


class SlightlyOffInCompany(OffInCompany):
    shift = 0.15


class StopsAfterOneToken(EndsOften):
    length = 1

    def finish_reason(self, tokens, body):
        return "stop" if len(tokens) == self.length else super().finish_reason(tokens, body)


class StopsAfterSixTokens(StopsAfterOneToken):
    length = 6


class StopsAfterOneTokenForSomePrompts(EndsOften):
    def finish_reason(self, tokens, body):
        if len(tokens) == 1 and len(body["prompt"]) % 2:
            return "stop"
        return super().finish_reason(tokens, body)


class StopsEarlyAlone(Sound):
    def finish_reason(self, tokens, body):
        if len(tokens) == 2 and body.get("logprobs") == 4:
            return "length"
        return super().finish_reason(tokens, body)


class GivesNothing(EndsOften):
    def finish_reason(self, tokens, body):
        return "stop"


class ChoosesTheLeastLikely(Sound):
    def choose(self, logits, tokens, body):
        return int(np.where(np.isfinite(logits), logits, np.inf).argmin())


class IgnoresThePrompt(Sound):
    def logits(self, context, body):
        return super().logits([5], body)


class IgnoresStops(Sound):
    def finish_reason(self, tokens, body):
        return super().finish_reason(tokens, body | {"stop_token_ids": []})


class IgnoresPenalties(Sound):
    def adjust(self, logits, tokens, body):
        return super().adjust(logits, tokens, body | {"presence_penalty": 0})


class HasOneSeed(Sound):
    def sampler(self, tokens, body):
        return super().sampler(tokens, {"seed": 0})


class HasNoSeedInSixteenBits(SixteenBits):
    def sampler(self, tokens, body):
        """Give each repeat of a request new randomness, whatever order the threads come in."""
        request = zlib.crc32(json.dumps([body, tokens]).encode())
        self.times_asked[request] += 1
        return np.random.default_rng([request, self.times_asked[request]])


class KeepsRejectedDrafts(Sound):
    """Its cache goes wrong as it decodes, in the same way alone and in a batch."""

    def logits(self, context, body):
        return super().logits(context + [7] * (len(context) > len(body["prompt"]) + 3), body)


class GivesNoLogprobs(Sound):
    def choice(self, body):
        return super().choice(body) | {"logprobs": None}


def reporting(change):
    class Changed(Sound):
        def report(self, logits, adjusted):
            return change(super().report(logits, adjusted))

    return Changed


class NeverSpeculates(Sound):
    def metrics(self):
        return ""


class NeverAccepts(Sound):
    acceptance = 0


class NeverRejects(Sound):
    acceptance = 1


class HasOtherCounters(Sound):
    counter_prefix = "mine"


@pytest.mark.parametrize(
    ("kind", "verdict", "cause"),
    [
        (OffInCompany, "fail", "'logprobs'"),
        (OffInCompanyInSixteenBits, "fail", "'logprobs'"),
        (SlightlyOffInCompany, "inconclusive", "give its precision as dtype=NAME"),
        (StopsAfterOneToken, "inconclusive", "it gave at most 1"),
        (StopsAfterSixTokens, "fail", "the model does not end its output there"),
        (StopsAfterOneTokenForSomePrompts, "fail", "the model does not end its output there"),
        (StopsEarlyAlone, "fail", "only when it is alone"),
        (GivesNothing, "not-run", "outputs are empty"),
        (ChoosesTheLeastLikely, "fail", "is not the likeliest by its own logprobs"),
        (IgnoresThePrompt, "inconclusive", "ignores its prompt"),
        (IgnoresStops, "fail", "stop"),
        (IgnoresPenalties, "fail", "once its bias and penalties are applied"),
        (HasOneSeed, "inconclusive", "4 seeds sampled the same tokens"),
        (HasNoSeedInSixteenBits, "inconclusive", "ignores the seed"),
        (KeepsRejectedDrafts, "fail", "with its earlier tokens in the prompt"),
        (GivesNoLogprobs, "not-run", "no top logprobs"),
        (reporting(lambda row: row + 9), "fail", "are positive"),
        (reporting(lambda row: row * math.nan), "fail", "NaN"),
        (reporting(lambda row: row - row.max()), "fail", "are not normalised"),
        (NeverSpeculates, "inconclusive", "assume_speculation=true"),
        (NeverAccepts, "inconclusive", "no scenario reached an accepted draft"),
        (NeverRejects, "inconclusive", "no scenario reached a rejected draft"),
    ],
)
def test_a_broken_server_does_not_pass(serve, verdict_of, kind, verdict, cause):
    done = verdict_of("run", serve(kind))
    assert (done.verdict, cause in done.text) == (verdict, True), done.text


@pytest.mark.parametrize(
    ("kind", "settings", "verdict", "text"),
    [
        (NeverSpeculates, "assume_speculation=true", "pass", "that the server speculates"),
        (HasOtherCounters, "drafted_counter=mine_draft_tokens_total "
         "accepted_counter=mine_accepted_tokens_total", "pass", "for float32"),
        (SlightlyOffInCompany, "dtype=float32", "fail", "0.0002, for float32"),
        (SixteenBits, "tolerance=0.01", "fail", "0.01, as given"),
        (OffInCompany, "tolerance=50", "inconclusive", "lets any output pass"),
    ],
)  # fmt: skip
def test_settings_decide_what_a_pass_rests_on(serve, verdict_of, kind, settings, verdict, text):
    options = [word for setting in settings.split() for word in ("--engine-arg", setting)]
    done = verdict_of("run", serve(kind), *options)
    assert (done.verdict, text in done.text) == (verdict, True), done.text


class OffAfterLongPrompts(SixteenBits):
    """Only the runs that measure its noise have fewer tokens than 32, and only those are off."""

    def report(self, logits, adjusted):
        return super().report(logits, adjusted) - 0.4 * self.is_off

    def generate(self, body):
        self.is_off = body["max_tokens"] == 16
        return super().generate(body)


class HidesSamplesBehindNaN(Sound):
    def generate(self, body):
        tokens, rows, reason = super().generate(body)
        return tokens, [row * (math.nan if body["temperature"] else 1) for row in rows], reason


@pytest.mark.parametrize(
    ("kind", "verdict", "cause"),
    [
        (SixteenBits, "pass", ""),
        (OffInCompanyInSixteenBits, "fail", "differ by more than"),
        (OffAfterLongPrompts, "inconclusive", "when it computes them again"),
        (HidesSamplesBehindNaN, "fail", "sampled outputs"),
    ],
)
def test_no_bug_widens_the_noise_of_a_comparison(serve, verdict_of, kind, verdict, cause):
    done = verdict_of("compare", serve(kind), serve(Sound))
    assert (done.verdict, cause in done.text) == (verdict, True), done.text


def test_a_finding_that_only_samples_show_is_replayed_with_samples(serve, verdict_of, tmp_path):
    verdict_of("compare", serve(HidesSamplesBehindNaN), serve(Sound), "--num-prompts", "2")
    (replay,) = (tmp_path / "out/replays").iterdir()
    assert json.loads(replay.read_text())["scenario"]["workload"]["samples"] > 0
