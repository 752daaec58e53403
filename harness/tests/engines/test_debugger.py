"""`replay --pdb` and `breakpoint()` on vLLM and FastDeploy, with commands that are piped in."""

from dataclasses import asdict
from pathlib import Path

import pytest

from mtpcheck._internal.install import environments
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.replay import EngineChoice, Replay, dump_replay
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck_testkit.terminal import piped

pytestmark = [pytest.mark.engine, pytest.mark.slow]

FINDINGS = Path(__file__).parents[3] / "docs/findings"


def debugged(commands, *args):
    done = piped(commands, "replay", *args)
    print(done.stdout, done.stderr)
    return done


@pytest.mark.parametrize(
    ("file", "commands", "shown"),
    [
        (
            "fastdeploy/draft-logprobs-crash",
            "list\nup\nq\n",
            ["Stopped after a crash in step ", "/spec_decode/mtp_cuda.py(293)", "293  ->"],
        ),
        (
            "fastdeploy/history-past-row",
            "where\nq\n",
            ["The kernel's line is custom_ops/gpu_ops/set_value_by_flags_and_idx.cu:42.", "42 -> "],
        ),
        (
            "fastdeploy/history-after-preemption",
            "next\nq\n",
            [" is preempted.", "^ The failure first shows here.", "schedule()\n-> "],
        ),
        (
            "vllm/block_past_drafts",
            "list\nargs\nq\n",
            [
                "Stopped at a kernel's fault",
                "/rejection_sampler_utils.py(434)",
                "434  ->",
                ">> 1 ",
                "_sampled_ptr = <pointer to element 0 of 3: [",
            ],
        ),
    ],
)
def test_pdb_stops_at_a_real_bug(file, commands, shown):
    done = debugged(commands, FINDINGS / f"{file}.json", "--pdb", "--trace")
    assert [text for text in shown if text not in done.stdout] == []
    assert done.returncode == 1


def test_each_rank_of_vllm_stops_in_turn_and_the_other_is_not_taken_to_hang(scratch_copy, tmp_path):
    python = str(environments.python_for("vllm@0.35.0"))
    line = "        draft_sampled, pos = gather_draft_sampled(\n"
    stop = "        if __import__('torch').distributed.get_rank() == 1: breakpoint()\n"
    root = scratch_copy(
        find_engine(EngineChoice("vllm", python)).package,
        {"v1/worker/gpu/spec_decode/rejection_sampler.py": lambda t: t.replace(line, stop + line)},
    )
    replay = Replay(
        Finding("decoding", "wrong-token", "error", "", subject="token_ids"),
        asdict(DecodingScenario(Settings(drafts=1), (Request((7, 200, 9), 4),))),
        EngineChoice(str(root), python, args={"tensor_parallel_size": 2}),
    )
    (tmp_path / "replay.json").write_text(dump_replay(replay))
    commands = "list\nc\nlist\nimport time; time.sleep(5)\nq\n"
    done = debugged(commands, tmp_path / "replay.json", "--step", "1")
    assert "Stopped on rank 0 of 2 in step 1." in done.stdout
    assert "Stopped at breakpoint() on rank 1 of 2 in step 1." in done.stdout
    assert f"->\t{stop}" in done.stdout
    assert done.returncode == 0
