"""Reading replay files."""

from mtpcheck._internal.commands.replay import scenario_of
from mtpcheck._internal.results.replay import load_replay
from mtpcheck._internal.results.result_file import load_run
from mtpcheck_testkit.stored_results import FORMAT_1


def test_the_replay_files_of_a_result_of_format_1_still_load():
    for finding in load_run(FORMAT_1 / "result.json").findings:
        if finding.replay:
            replay = load_replay(FORMAT_1 / finding.replay)
            assert replay.finding.subject == finding.subject
            assert len(scenario_of(replay).steps()) == len(finding.steps)


def test_the_replay_file_of_a_comparison_of_format_1_still_loads():
    scenario = scenario_of(load_replay(FORMAT_1 / "replays/compare-1.json"))
    assert (scenario.against.engine, scenario.workload.prompts[0]) == ("reference", (108, 97))
