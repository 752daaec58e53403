"""Runs `decoding` on a tiny model for each MTP architecture and draft method of vLLM.

It prints the verdicts and causes for the tables in docs/vllm-models.md.
"""

import argparse
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from mtpcheck._internal.commands.engine_info import naming_model
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice, Replay, dump_replay
from mtpcheck._internal.search.law_run import run_law

#: Each MTP architecture in the registry of 0.35.0, with a target for which vLLM picks it.
TARGETS = {
    "BailingMoeV25MTPModel": "BailingMoeV2_5ForCausalLM",
    "BailingMoeV3MTPModel": "BailingMoeV3ForCausalLM",
    "DeepSeekMTPModel": "DeepseekV3ForCausalLM",
    "DeepseekV32MTPModel": "DeepseekV32ForCausalLM",
    "DeepSeekV4MTPModel": "DeepseekV4ForCausalLM",
    "Dots3NoteMTPModel": "Dots3NoteForCausalLM",
    "ErnieMTPModel": "Ernie4_5_MoeForCausalLM",
    "Exaone4_5_MTP": "Exaone4_5_ForConditionalGeneration",
    "ExaoneMoeMTP": "ExaoneMoeForCausalLM",
    "Gemma4MTPModel": "Gemma4ForCausalLM",
    "Glm4MoeLiteMTPModel": "Glm4MoeLiteForCausalLM",
    "Glm4MoeMTPModel": "Glm4MoeForCausalLM",
    "Glm5NextMTPModel": "Glm5NextForConditionalGeneration",
    "GlmOcrMTPModel": "GlmOcrForConditionalGeneration",
    "HYV3MTPModel": "HYV3ForCausalLM",
    "HYV4MTPModel": "HYV4ForCausalLM",
    "InklingMTPModel": "InklingForConditionalGeneration",
    "InternS2MobiusMTP": "InternS2MobiusForConditionalGeneration",
    "KimiK3MTPModel": "KimiK3ForConditionalGeneration",
    "LongCatFlashMTPModel": "LongcatFlashForCausalLM",
    "MiMoMTPModel": "MiMoForCausalLM",
    "MiMoV2MTPModel": "MiMoV2FlashForCausalLM",
    "MiMoV2OmniMTPModel": "MiMoV2OmniForCausalLM",
    "MiniMaxM3MTP": "MiniMaxM3SparseForConditionalGeneration",
    "Nemotron3_5TranscribeMTPModel": "Nemotron3_5TranscribeForConditionalGeneration",
    "NemotronHMTPModel": "NemotronHForCausalLM",
    "NemotronShortcutMTPModel": "Nemotron4ForConditionalGeneration",
    "OpenPanguMTPModel": "PanguProMoEV2ForCausalLM",
    "ParseAuxMTPModel": "RadioMBartPrefixForCausalLM",
    "Qwen3_5MoeMTP": "Qwen3_5MoeForConditionalGeneration",
    "Qwen3_5MTP": "Qwen3_5ForConditionalGeneration",
    "Qwen3NextMTP": "Qwen3NextForCausalLM",
    "Qwen4ExpMTP": "Qwen4ExpForCausalLM",
    "Step3p5MTP": "Step3p5ForCausalLM",
    "Step5MTP": "Step5ForCausalLM",
}
METHODS = ("draft_model", "eagle", "eagle3", "ngram", "ngram_gpu", "suffix")
#: By the name of each row, its architecture and engine arguments.
ROWS = {
    **{drafter: (target, {}) for drafter, target in TARGETS.items()},
    **{method: ("LlamaForCausalLM", {"method": method}) for method in METHODS},
    "mtp_layers": ("DeepseekV3ForCausalLM", {"mtp_layers": 3}),
}


def run_row(name, options):
    """Return the row's cells: the verdict, the number of cases, and the findings or the cause."""
    architecture, args = ROWS[name]
    engine = find_engine(EngineChoice(options.engine, model=f"tiny:{architecture}", args=args))
    with tempfile.TemporaryDirectory() as scratch:
        log = (options.out or Path(scratch)) / f"{name}.log"
        with WorkerPool(engine, log, jobs=options.jobs, preload=["decoding"]) as pool:
            result, search = run_law(pool, "decoding", options.profile, 0, lambda search: None)
    for number, witness in enumerate(search.witnesses if options.out else (), 1):
        finding = replace(witness.finding, steps=tuple(witness.scenario.steps()), picture=None)
        replay = Replay(naming_model(finding, engine), asdict(witness.scenario), engine.choice)
        (options.out / f"{name}-{number}.json").write_text(dump_replay(replay))
    found = [f"{w.finding.rule}: {w.finding.subject}" for w in search.witnesses]
    details = "; ".join(filter(None, (*found, result.reason)))
    return f"`{name}`", f"`{architecture}`", result.verdict, str(result.cases), details


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="ROW", help="a drafter or a method")
    parser.add_argument("--engine", default="vllm@0.35.0")
    parser.add_argument("--profile", default="quick")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a folder for replay files and workers' logs")
    options = parser.parse_args()
    if unknown := set(options.only) - ROWS.keys():
        parser.error(f"no row is called {', '.join(unknown)}; there are {', '.join(ROWS)}")
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    for name in options.only or ROWS:
        print(f"| {' | '.join(run_row(name, options))} |", flush=True)


if __name__ == "__main__":
    main()
