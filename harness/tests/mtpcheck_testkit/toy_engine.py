"""An engine in plain Python with a third-party backend. A worker imports it at once."""

# An engine with no weights: each token is the one before it plus 3, and every third draft is wrong.
TOY_ENGINE = """
def decode(last, count, drafts):
    tokens, rounds = [], []
    while len(tokens) < count:
        right = [(last + 3 * n) % 32 for n in range(1, drafts + 2)]
        guesses = [token + (token % 3 == 0) for token in right[:-1]]
        accepted = [*(a == b for a, b in zip(guesses, right)), False].index(False)
        tokens += right[: accepted + 1]
        rounds.append((guesses, accepted))
        last = tokens[-1]
    return tokens[:count], rounds
"""
TOY_BACKEND = """
import toy
from mtpcheck.api import Backend, Completion, Round

class Toy(Backend):
    vocab_size = 32

    def __init__(self, options): ...

    def generate(self, requests, drafts):
        done = []
        for request in requests:
            tokens, rounds = toy.decode(request.prompt[-1], request.max_tokens, drafts)
            done.append(Completion(
                tokens=tokens,
                finish_reason="length",
                logprobs=[{(t + n) % 32: -1.0 - n for n in range(8)} for t in tokens],
                rounds=[Round(drafts=guesses, accepted=accepted) for guesses, accepted in rounds],
            ))
        return done
"""


def write_distribution(folder, name, source, entry_points):
    """Write a module and its entry points as pip would, and give the folder to import them from."""
    info = folder / "site" / f"{name}-1.dist-info"
    info.mkdir(parents=True)
    (info.parent / f"{name}.py").write_text(source)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    lines = [f"{engine} = {backend}" for engine, backend in entry_points.items()]
    (info / "entry_points.txt").write_text("\n".join(["[mtpcheck.backends]", *lines]))
    return info.parent


#: Bugs for the toy engine, as (old, new). The search makes no output long enough for the last.
KEEPS_REJECTED_DRAFT = ("right[: accepted + 1]", "[*guesses, right[-1]][: accepted + 1]")
CRASHES_WITH_THREE_DRAFTS = ("last = tokens[-1]", "last = tokens[-1] + 0 // (drafts - 3)")
SKIPS_AFTER_100_TOKENS = (
    "    return tokens[:count]",
    "    tokens[100:] = [(t + bool(drafts)) % 32 for t in tokens[100:]]\n    return tokens[:count]",
)
