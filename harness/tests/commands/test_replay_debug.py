"""`replay --pdb`, `replay --trace` and `breakpoint()`, with and without a terminal."""

import os
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from unittest.mock import Mock

import psutil
import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.commands.faults.trial import open_injector
from mtpcheck._internal.commands.replay import scenario_of
from mtpcheck._internal.commands.replay_debug import DebuggedReplay, Debugging
from mtpcheck._internal.install import worker_process
from mtpcheck._internal.install.console import CONSOLE
from mtpcheck._internal.install.time_limit import TimeLimit
from mtpcheck._internal.results.model import Finding, Suspect
from mtpcheck._internal.results.replay import Replay, dump_replay, load_replay
from mtpcheck._internal.results.result_file import load_run
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.locate.source import EngineSource
from mtpcheck_testkit.stored_results import SAMPLE
from mtpcheck_testkit.terminal import Terminal, piped
from mtpcheck_testkit.toy_engine import TOY_BACKEND, TOY_ENGINE, write_distribution

ONE_REQUEST = DecodingScenario(Settings(drafts=2), (Request((1, 2, 3), 6),))
LAST_LINE = "    return tokens[:count], rounds\n"
QUICK_RUN = ("run", "checkout", "--checks", "decoding", "--profile", "quick", "--out", "out")


def write_replay(folder, rule="wrong-token", subject="token_ids", scenario=ONE_REQUEST):
    finding = Finding("decoding", rule, "error", "", subject=subject)
    (folder / "replay.json").write_text(dump_replay(Replay(finding, asdict(scenario))))


@pytest.fixture
def toy(tmp_path):
    """Makes a toy engine that runs a statement at the end of each speculative request.

    It gives the options with which to start mtpcheck. The engine's file carries coverage probes.
    """

    def make(statement, rule="wrong-token", subject="token_ids"):
        backend = TOY_BACKEND.replace("= 32\n", "= 32\n    speculative_code = ['*.py']\n")
        site = write_distribution(tmp_path, "toy_backend", backend, {"toy": "toy_backend:Toy"})
        (tmp_path / "checkout/toy").mkdir(parents=True)
        source = TOY_ENGINE.replace(LAST_LINE, f"    if drafts:\n        {statement}\n{LAST_LINE}")
        (tmp_path / "checkout/toy/__init__.py").write_text(source)
        write_replay(tmp_path, rule, subject)
        path = os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH"))))
        return {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": path}}

    return make


def have_ended(processes):
    psutil.wait_procs(processes, timeout=0)
    return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)


def test_a_breakpoint_takes_piped_commands_and_the_replay_then_ends(toy):
    call = "import pdb; pdb.set_trace()"
    done = piped(
        "p count * 7\nlist\nwhere\nnext\n", "replay", "replay.json", "checkout", **toy(call)
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Stopped at breakpoint() in step 0." in done.stdout
    assert "(Pdb) p count * 7\n42\n" in done.stdout
    assert f"->\t        {call}\n" in done.stdout
    assert "(Pdb) next\n> " in done.stdout
    assert "-> return tokens[:count], rounds" in done.stdout
    assert "_internal" not in done.stdout
    assert done.stdout.endswith("Gone: decoding/wrong-token token_ids\n")


def test_pdb_stops_after_a_crash_in_the_frame_that_raised(toy):
    statement = "tokens[len(tokens)]"
    options = toy(statement, "crash", f"IndexError in decode: {statement}")
    done = piped("p drafts\nq\n", "replay", "replay.json", "checkout", "--pdb", **options)
    assert done.returncode == 1
    assert "Stopped after a crash in step 0.\ndecode() raises IndexError" in done.stdout
    assert f"decode()\n-> {statement}\n(Pdb) p drafts\n2\n" in done.stdout


def test_pdb_stops_in_the_step_that_fails_and_a_breakpoint_only_once(toy):
    options = toy("tokens[2] = 0; breakpoint()")
    done = piped(
        "b toy/__init__.py:11\nc\nc\nq\n", "replay", "replay.json", "checkout", "--pdb", **options
    )
    assert done.returncode == 1
    stops = [line for line in done.stdout.splitlines() if line.startswith("Stopped")]
    assert "decode()\n-> if drafts:\n" in done.stdout
    assert stops == ["Stopped in step 0.", "Stopped at breakpoint() in step 0."]
    assert "Reproduced: decoding/wrong-token" in done.stdout


@pytest.fixture
def replay_with_clock(monkeypatch, tmp_path, capfd):
    """Replays in this process, with piped commands and with a clock of the test's own."""

    def replay(commands, clock, *args):
        monkeypatch.syspath_prepend(tmp_path / "site")
        monkeypatch.setattr(worker_process, "TimeLimit", partial(TimeLimit, clock=clock))
        (tmp_path / "commands").write_text(commands)
        standard_input = os.dup(0)
        with (tmp_path / "commands").open() as file:
            os.dup2(file.fileno(), 0)
        try:
            status = main(["replay", f"{tmp_path}/replay.json", f"{tmp_path}/checkout", *args])
        finally:
            os.dup2(standard_input, 0)
            os.close(standard_input)
        return status, capfd.readouterr().out

    return replay


def test_pdb_stops_where_the_engine_hangs(toy, replay_with_clock, tmp_path):
    marker = tmp_path / "hanging"
    toy(
        f"while True: open('{marker}', 'a').close(); __import__('time').sleep(0.1)",
        "hang",
        "decode()",
    )
    # The clock must keep running, as a single jump might be counted as part of the engine's start.
    hours = count(3600, 3600)
    status, shown = replay_with_clock(
        "p drafts\nq\n", lambda: next(hours) if marker.exists() else 0, "--pdb"
    )
    assert "sleep(0.1)\n(Pdb) p drafts\n2\n" in shown
    assert status == 1


def test_no_time_limit_runs_at_the_prompt(toy, replay_with_clock, monkeypatch, tmp_path):
    """A day passes whenever the wait for a reply sees the prompt, which stays until three have."""
    days, is_in_use = tmp_path / "days", CONSOLE.is_in_use
    days.write_text("")

    def pass_a_day():
        if in_use := is_in_use():
            os.truncate(days, days.stat().st_size + 1)
        return in_use

    monkeypatch.setattr(worker_process, "CONSOLE", Mock(wraps=CONSOLE, is_in_use=pass_a_day))
    toy("breakpoint()")
    commands = f"import os, time\nwhile os.path.getsize('{days}') < 3: time.sleep(0.1)\nc\n"
    status, shown = replay_with_clock(commands, lambda: 86400 * days.stat().st_size)
    assert days.stat().st_size >= 3
    assert status == 0, shown
    assert "other finding" not in shown


def test_pdb_stops_before_the_line_that_kills_the_process(toy):
    options = toy("__import__('signal').raise_signal(11)", "worker-died", "decode()")
    done = piped("p drafts\nc\n", "replay", "replay.json", "checkout", "--pdb", **options)
    assert "raise_signal(11)\n(Pdb) p drafts\n2\n" in done.stdout
    assert done.returncode == 1


def test_quitting_on_a_terminal_gives_the_verdict_and_leaves_no_process(toy):
    with Terminal("replay", "replay.json", "checkout", **toy("breakpoint()")) as terminal:
        terminal.read_until("(Pdb) ")
        terminal.type("print(count * 7)\n")
        terminal.read_until("42\r\n")
        processes = terminal.descendants()
        terminal.type("q\n")
        terminal.read_until("Gone: ")
        assert terminal.wait() == 0
        assert terminal.settings == terminal.settings_at_start
    assert processes
    assert have_ended(processes)


def test_ctrl_c_at_the_prompt_leaves_no_process_and_restores_the_terminal(toy):
    with Terminal("replay", "replay.json", "checkout", **toy("breakpoint()")) as terminal:
        terminal.read_until("(Pdb) ")
        processes = terminal.descendants()
        assert terminal.settings != terminal.settings_at_start
        terminal.type("\x03")
        assert terminal.wait() == 130
        assert terminal.settings == terminal.settings_at_start
    assert have_ended(processes)


def test_a_run_on_a_terminal_stops_at_a_breakpoint_and_quitting_interrupts_it(toy, tmp_path):
    with Terminal(*QUICK_RUN, **toy("breakpoint()")) as terminal:
        assert "Stopped at breakpoint()." in terminal.read_until("(Pdb) ")
        processes = terminal.descendants()
        terminal.type("q\n")
        terminal.read_until("Stopped. What was found so far is kept.")
        assert terminal.wait() == 130
    assert have_ended(processes)
    assert load_run(tmp_path / "out/result.json").findings == []


def test_a_run_without_a_terminal_skips_a_breakpoint_and_says_so_once(toy):
    done = piped("q\n", *QUICK_RUN, **toy("breakpoint()"))
    assert done.returncode == 0, done.stdout
    assert done.stderr.count("skipped breakpoint() at ") == 1
    assert "toy/__init__.py:12," in done.stderr


def test_a_replay_whose_input_is_closed_skips_a_breakpoint(toy):
    options = toy("breakpoint()")
    done = piped(
        None, "replay", "replay.json", "checkout", preexec_fn=partial(os.close, 0), **options
    )
    assert (done.returncode, done.stderr.count("skipped breakpoint()")) == (0, 1)


def test_export_writes_a_test_and_the_replay_keeps_its_status(toy, tmp_path):
    options = toy("tokens[2] = 0")
    done = piped("", "replay", "replay.json", "checkout", "--export", "test_bug.py", **options)
    assert done.returncode == 1
    assert "test_bug.py" in done.stdout.partition("Reproduced: ")[2]
    assert "def test_" in (tmp_path / "test_bug.py").read_text()


@pytest.mark.parametrize(
    ("statement", "is_kept"), [("tokens[2] = 0", True), ("tokens[2] = 1", False)]
)
def test_stored_suspects_are_shown_only_while_their_source_is_unchanged(
    statement, is_kept, toy, tmp_path
):
    options, path = toy("tokens[2] = 0"), "toy/__init__.py"
    excerpt = EngineSource(tmp_path / "checkout").excerpt(path, 12)
    stored = load_replay(tmp_path / "replay.json")
    finding = replace(
        stored.finding, suspects=(Suspect(path, 12, "decode", "It changed.", excerpt),)
    )
    (tmp_path / "replay.json").write_text(dump_replay(replace(stored, finding=finding)))
    file = tmp_path / "checkout" / path
    file.write_text(file.read_text().replace("tokens[2] = 0", statement))
    done = piped("", "replay", "replay.json", "checkout", **options)
    assert (done.returncode, "It changed." in done.stdout) == (1, is_kept)


def test_a_step_that_the_scenario_lacks_is_refused(toy):
    done = piped("", "replay", "replay.json", "checkout", "--step", "5", **toy("pass"))
    assert done.returncode == 2
    assert "the scenario has no step 5; it has steps 0 to 0" in done.stderr


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("decoding-1", ["http://127.0.0.1:1", "--pdb"], "--pdb cannot stop a server"),
        ("compare-1", ["--trace"], "are for the finding of a law"),
    ],
)
def test_what_cannot_be_debugged_is_refused_with_the_reason(name, arguments, cause, capsys):
    assert main(["replay", str(SAMPLE / f"night-3/replays/{name}.json"), *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_on_the_reference_the_trace_marks_the_step_in_which_pdb_stops(edited, tmp_path):
    edit = ("engine/_verifier.py", "    if shape.features.random:\n")
    barred = "    adjusted = adjusted - 99 * ((positions == 8)[..., None] & (adjusted > 0))\n"
    root = edited((*edit, f"    if positions.shape[1] > 1:\n    {barred}{edit[1]}"))
    requests = (Request((1, 2, 3), 8), Request((9, 8), 2, arrival=1))
    write_replay(tmp_path, scenario=DecodingScenario(Settings(drafts=2), requests))
    done = piped("where\nq\n", "replay", "replay.json", root, "--trace", "--pdb", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    lines = done.stdout.splitlines()
    assert "   1     B arrives." in lines
    *rows, remark = [line for line in lines if line.startswith(">>")]
    assert "The failure first shows here." in remark
    assert "[5] " in rows[0] or "[4] " in rows[0] or "[3] " in rows[0]
    assert f"Stopped in step {rows[0].split()[1]}." in lines
    assert f"> {root}/mtpref/_llm.py(" in done.stdout
    assert "To run on to the likeliest suspect in Python: `b mtpref/" in done.stdout


#: For each law, the fault that the sample's replay file shows, and a part of its trace.
OTHER_LAWS = {
    "batch": ("logit-bias-not-swapped", "row 0: B (decode)   row 1: A (prefill)"),
    "metadata": ("sink-builder-rebinds-block-table", "the drafter's metadata: block_table ="),
    "sampling": ("bias-on-bonus-only", "position 0, "),
}


def test_the_other_laws_print_their_steps_and_mark_only_one_that_fails(tmp_path):
    def trace_of(law, edits):
        stored, shown = load_replay(SAMPLE / f"night-3/replays/{law}-1.json"), []
        wanted = Debugging(trace=True, pdb=False, step=None, show=shown.append)
        with injector.injected(edits):
            scenario = scenario_of(stored)
            DebuggedReplay(injector.pool, stored.finding, scenario, lambda _: False, wanted).judge()
        return "".join(shown)

    with open_injector(tmp_path / "log") as injector:
        for law, (fault, expected) in OTHER_LAWS.items():
            failing = trace_of(law, load_faults([fault])[0].edits)
            assert expected in failing
            assert failing.count(">> step ") == 1
        passing = trace_of("batch", [])
    assert OTHER_LAWS["batch"][1] in passing
    assert ">>" not in passing


@pytest.mark.slow
@pytest.mark.parametrize("law", OTHER_LAWS)
def test_pdb_stops_in_the_failing_step_of_the_other_laws(law, edited):
    root = edited(*load_faults([OTHER_LAWS[law][0]])[0].edits)
    file = SAMPLE / f"night-3/replays/{law}-1.json"
    done = piped("q\n", "replay", file, root, "--trace", "--pdb")
    assert done.returncode == 1, done.stdout + done.stderr
    marked = next(line for line in done.stdout.splitlines() if line.startswith(">> step"))
    assert f"Stopped in {marked[3:].partition(':')[0]}." in done.stdout
    assert f"> {root}/mtpref/" in done.stdout
    assert '-> """' not in done.stdout
