"""Short commands that between them use every released flag, run with the wheel's console script."""

import json
import shlex
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("wheel")

STORED = Path(__file__).parents[1] / "stored/1"
SOUND_SOURCE = "def step(batch): ...\nstep([])\n"
BROKEN_SOURCE = "def step(batch): ...\nstep()\n"
# Another call in the function passes `drafts`, so --fix knows which value the first one lacks.
FIXABLE_SOURCE = """def step(batch, drafts): ...
def run(batch, drafts):
    step(batch)
    step(batch, drafts)
"""

ENGINE_FLAGS = "--python python --model model --device cpu --timeout 120"
COMMANDS = {
    "tiny": "python -m mtpref.tiny glm4_moe model --seed 1 --layers 1 --hidden-size 32"
    " --mtp-layers 2 --shards 2",
    "run": f"mtpcheck run engine {ENGINE_FLAGS} --engine-arg block_size=8 --checks calls,metadata"
    " --allow-skip metadata --baseline known.json --update-baseline --profile quick --seed 5"
    " --out out",
    "doctor": f"mtpcheck doctor reference {ENGINE_FLAGS} --engine-arg block_size=8",
    "compare": f"mtpcheck compare reference reference {ENGINE_FLAGS} --prompts prompts.jsonl"
    " --left-arg num_speculative_tokens=0 --right-arg block_size=8 --max-tokens 2"
    " --profile quick --seed 5 --out out",
    "compare no prompts": "mtpcheck compare reference reference --num-prompts 0",
    "replay": "mtpcheck replay compare-1.json engine --against reference --python python"
    " --timeout 120",
    "nightly": "mtpcheck nightly engine --python python --model model --timeout 120 --cpu"
    " --engine-arg block_size=8 --budget 10 --history history --fail-on new --new-norm"
    " --tests tests --checks gpu_tests,calls --allow-skip calls --baseline baseline.json"
    " --profile quick --seed 5 --out out",
    "faults": "mtpcheck faults --only recovery-call-lacks-argument --checks calls --first"
    " --profile quick --seed 5 --out out",
    "faults list": "mtpcheck faults --list",
    "bisect": "mtpcheck bisect result.json HEAD~2 HEAD --repo repo --match step --python python"
    " --timeout 120",
    "report": "mtpcheck report tonight.json --earlier last-night.json --out out",
    "setup": "mtpcheck setup no-such-engine",
    "scan json": "mtpcheck scan . --checks calls,init --format json --no-cache",
    "scan since": "mtpcheck scan . --since HEAD",
    "scan callee": "mtpcheck scan . --callee step",
    "scan diff": "mtpcheck scan . --diff",
    "scan fix": "mtpcheck scan . --fix",
    "scan baseline": "mtpcheck scan . --baseline known.json --update-baseline",
}


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture
def run(installed, tmp_path):
    """Returns a function that runs one of COMMANDS in `tmp_path`, and checks its exit status."""

    def run_command(name, status=0, **variables):
        words = shlex.split(COMMANDS[name])
        return installed.run(*words, cwd=tmp_path, status=status, **variables)

    return run_command


@pytest.fixture(scope="module")
def model(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    installed.run(*shlex.split(COMMANDS["tiny"]), cwd=folder)
    return folder / "model"


@pytest.fixture
def _with_model(model, tmp_path):
    (tmp_path / "model").symlink_to(model)


def test_the_commands_use_every_released_flag():
    programs = read_json(STORED / "surface.json")["members"]["commands"]["members"]
    parsers = {"python -m mtpref.tiny": programs["python -m mtpref.tiny"]} | {
        f"mtpcheck {name}": parser
        for name, parser in programs["mtpcheck"]["members"].items()
        if not name.startswith("-")
    }
    for start, parser in parsers.items():
        used = {
            word for line in COMMANDS.values() if line.startswith(start) for word in line.split()
        }
        flags = {name for name in parser["members"] if name.startswith("--")} - {"--help"}
        assert used, start
        assert flags <= used, start


def test_tiny_writes_the_checkpoint_that_its_flags_describe(model):
    config = read_json(model / "config.json")
    sizes = [
        config[key] for key in ("num_hidden_layers", "hidden_size", "num_nextn_predict_layers")
    ]
    assert sizes == [1, 32, 2]
    assert len(list(model.glob("*.safetensors"))) == 2


@pytest.fixture(scope="module")
def run_folder(installed, copy_engine, model, tmp_path_factory):
    """The working folder after `run`, on an engine that logs which mtpcheck imports it."""
    folder = tmp_path_factory.mktemp("run")
    (folder / "model").symlink_to(model)
    engine = copy_engine(folder / "engine", "call-lacks-argument")
    with (engine / "mtpref/__init__.py").open("a") as source:
        source.write("import mtpcheck\nprint('worker runs', mtpcheck.__file__)\n")
    installed.run(*shlex.split(COMMANDS["run"]), cwd=folder)
    return folder


def test_run_obeys_its_flags(run_folder, model):
    result = read_json(run_folder / "out/result.json")
    assert [check["check"] for check in result["checks"]] == ["calls", "metadata"]
    assert result["checks"][1]["cases"] > 0
    assert (result["seed"], result["profile"], result["allowed_skips"]) == (
        5,
        "quick",
        ["metadata"],
    )
    assert (result["engine"]["device"], result["engine"]["args"]) == ("cpu", ["block_size=8"])
    assert Path(result["engine"]["model"]).resolve() == model.resolve()


def test_run_updates_the_baseline(run_folder):
    (entry,) = read_json(run_folder / "known.json")["known"]
    assert entry["rule"] == "missing-argument"


def test_run_writes_every_documented_file(run_folder):
    documented = {"result.json", "index.html", "summary.md", "junit.xml", "worker.log"}
    assert documented <= {file.name for file in (run_folder / "out").iterdir()}


def test_the_worker_runs_the_wheels_mtpcheck(run_folder, installed):
    log = (run_folder / "out/worker.log").read_text()
    assert f"worker runs {installed.site_packages}/mtpcheck/__init__.py" in log


@pytest.mark.usefixtures("_with_model")
def test_doctor_finds_the_wheels_reference_engine(run, installed):
    assert f"{installed.site_packages}/mtpref" in run("doctor").stdout


@pytest.mark.usefixtures("_with_model")
def test_compare_passes_an_engine_against_itself(run, tmp_path):
    (tmp_path / "prompts.jsonl").write_text("[5, 17, 3]\n[9, 4]\n")
    run("compare")
    result = read_json(tmp_path / "out/result.json")
    assert ([check["verdict"] for check in result["checks"]], result["seed"]) == (["pass"], 5)


def test_compare_refuses_zero_prompts(run):
    error = run("compare no prompts", status=2).stderr
    assert "prompt" in error
    assert "usage:" not in error  # argparse prints that for a flag that it does not know


def test_replay_shows_the_finding_of_the_stored_comparison(run, copy_engine, tmp_path):
    shutil.copy(STORED / "replays/compare-1.json", tmp_path)
    copy_engine(tmp_path / "engine", "draft-positions-off-by-one")
    assert "compare/other-draft" in run("replay", status=1).stdout


@pytest.mark.usefixtures("_with_model")
def test_nightly_obeys_its_flags(run, copy_engine, tmp_path):
    copy_engine(tmp_path / "engine", "call-lacks-argument")  # which the stored baseline lists
    shutil.copy(STORED / "baseline.json", tmp_path)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_gpu.py").write_text("def test_nothing(): ...\n")
    run("nightly")
    (night,) = map(read_json, (tmp_path / "history").glob("night-*.json"))
    tests, engine = night["runs"]
    assert night["new_norm"] is True
    assert (tests["checks"][0]["verdict"], tests["checks"][0]["cases"]) == ("pass", 1)
    assert (engine["seed"], engine["profile"]) == (5, "quick")
    assert [finding["severity"] for finding in engine["findings"]] == ["warning"]
    assert (tmp_path / "out/index.html").exists()


def test_faults_runs_the_chosen_check_on_the_chosen_fault(run, tmp_path):
    run("faults")
    (fault,) = read_json(tmp_path / "out/result.json")["faults"]
    assert (fault["name"], fault["caught_by"]) == ("recovery-call-lacks-argument", ["calls"])


def test_faults_lists_every_released_fault(run):
    listed = {line.split()[0] for line in run("faults list").stdout.splitlines()}
    released = read_json(STORED / "sample_report/faults/result.json")["faults"]
    assert {fault["name"] for fault in released} <= listed


def test_bisect_names_the_commit_that_broke_a_call(run, installed, commit_all, tmp_path):
    repo = tmp_path / "repo"
    repo.mkdir()
    commits = []
    for source in (SOUND_SOURCE, BROKEN_SOURCE, BROKEN_SOURCE + "# A later change.\n"):
        (repo / "engine.py").write_text(source)
        commits.append(commit_all(repo, "Change the engine"))
    scan = installed.run("mtpcheck", "scan", ".", "--format", "json", cwd=repo, status=1)
    (tmp_path / "result.json").write_text(scan.stdout)
    assert commits[1][:9] in run("bisect").stdout


def test_report_compares_with_an_earlier_result(run, tmp_path):
    earlier = read_json(STORED / "result.json")
    (tmp_path / "last-night.json").write_text(json.dumps(earlier))
    passed = [check | {"verdict": "pass", "reason": None} for check in earlier["checks"]]
    (tmp_path / "tonight.json").write_text(json.dumps(earlier | {"checks": passed, "findings": []}))
    run("report")
    assert "5 fixed" in (tmp_path / "out/summary.md").read_text()


def test_setup_refuses_an_unknown_engine(run):
    """Setting up a real engine takes minutes, and is left to the tests marked `engine`."""
    assert "no-such-engine" in run("setup", status=2).stderr


@pytest.fixture
def source(tmp_path):
    """A file to scan, with one call that lacks an argument."""
    path = tmp_path / "engine.py"
    path.write_text(FIXABLE_SOURCE)
    return path


@pytest.mark.usefixtures("source")
def test_scan_prints_the_chosen_checks_as_json(run):
    result = json.loads(run("scan json", status=1).stdout)
    assert [check["check"] for check in result["checks"]] == ["calls", "init"]


@pytest.mark.usefixtures("source")
def test_scan_with_no_cache_writes_no_cache(run, tmp_path):
    run("scan json", status=1, MTPCHECK_CACHE=tmp_path / "cache")
    assert not (tmp_path / "cache/summaries").exists()


@pytest.mark.usefixtures("source")
def test_scan_since_a_revision_passes_a_bug_that_it_already_had(run, commit_all, tmp_path):
    commit_all(tmp_path, "Add the engine")
    run("scan since")


@pytest.mark.usefixtures("source")
def test_scan_lists_the_calls_of_a_callee(run):
    assert "engine.py:3" in run("scan callee", status=1).stdout


def test_scan_diff_prints_the_fix_and_changes_nothing(run, source):
    assert "+    step(batch, drafts=drafts)" in run("scan diff", status=1).stdout
    assert source.read_text() == FIXABLE_SOURCE


def test_scan_fix_adds_the_missing_argument(run, source):
    run("scan fix")
    assert "step(batch, drafts=drafts)" in source.read_text()


@pytest.mark.usefixtures("source")
def test_scan_updates_the_baseline(run, tmp_path):
    run("scan baseline")
    (entry,) = read_json(tmp_path / "known.json")["known"]
    assert entry["rule"] == "missing-argument"


@pytest.mark.usefixtures("source")
@pytest.mark.parametrize(
    "setting",
    [
        'checks = ["init"]',
        'exclude = ["engine.py"]',
        'ignore = ["missing-argument"]',
        'baseline = "known.json"',
    ],
)
def test_each_key_of_tool_mtpcheck_can_excuse_a_finding(run, installed, tmp_path, setting):
    (tmp_path / "other.py").write_text(SOUND_SOURCE)
    if "baseline" in setting:
        run("scan baseline")
    (tmp_path / "pyproject.toml").write_text(f"[tool.mtpcheck]\n{setting}\n")
    installed.run("mtpcheck", "scan", ".", cwd=tmp_path)


@pytest.mark.usefixtures("source")
@pytest.mark.parametrize(
    ("variable", "summaries"),
    [("MTPCHECK_CACHE", "summaries"), ("XDG_CACHE_HOME", "mtpcheck/summaries")],
)
def test_a_variable_moves_the_cache(installed, tmp_path, variable, summaries):
    variables = {"MTPCHECK_CACHE": None} | {variable: tmp_path / "moved"}
    installed.run("mtpcheck", "scan", "engine.py", cwd=tmp_path, status=1, **variables)
    assert (tmp_path / "moved" / summaries).is_dir()


class RefusingHandler(BaseHTTPRequestHandler):
    """Records the key of each request, and answers 401."""

    def do_GET(self):
        self.server.keys.add(self.headers["Authorization"])
        self.send_error(401)

    def log_message(self, *words):
        pass


@pytest.mark.parametrize(
    ("variable", "flags"),
    [("MTPCHECK_API_KEY", []), ("MTPCHECK_API_KEY_B", ["--engine-arg", "key=B"])],
)
def test_a_server_gets_the_key_from_the_variable(installed, tmp_path, variable, flags):
    with HTTPServer(("127.0.0.1", 0), RefusingHandler) as server:
        server.keys = set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        command = ["mtpcheck", "doctor", f"http://127.0.0.1:{server.server_port}", *flags]
        try:
            installed.run(*command, cwd=tmp_path, status=3, **{variable: "test-key"})
        finally:
            server.shutdown()
    assert server.keys == {"Bearer test-key"}
