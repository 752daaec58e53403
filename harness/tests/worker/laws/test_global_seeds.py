"""An engine that draws from a global generator fails, and in the same way each time."""

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.search.judge import Judge


def test_a_bug_that_uses_the_global_generator_is_repeatable(edited, tmp_path):
    root = edited(*load_faults(["drafts-use-global-generator"])[0].edits)
    requests = tuple(Request((5, 6), 12, Params(temperature=1.0, seed=n)) for n in range(4))
    scenario = DecodingScenario(Settings(drafts=2), requests)
    with WorkerPool(find_engine(EngineChoice(str(root))), tmp_path / "log") as pool:
        first, second = (Judge(pool, "decoding").judge(scenario).findings for _ in range(2))
    assert first
    assert first == second
