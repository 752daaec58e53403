"""How the GitHub action finds the revision for `--since`, in a clone like actions/checkout's."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from mtpcheck_testkit.git_history import Repo

ACTION = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())
STEPS = {step.get("id"): step for step in ACTION["runs"]["steps"]}
BASE = "github.event.pull_request.base.sha || github.event.merge_group.base_sha"
# It stands for `mtpcheck run`: it records its arguments, and writes line coverage.
RECORDER = """#!/usr/bin/env bash
printf '%s\\n' "$@" > "$RUNNER_TEMP/arguments"
for word; do [[ $word != --out=* ]] || touch "${word#--out=}/lcov.info"; done
"""


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A repository with a pull request, whose base branch moved on after the request was opened."""
    repo = Repo(tmp_path_factory.mktemp("origin"))

    def commit(**modules):
        return repo.git("rev-parse", repo.commit(**modules))

    base = commit(a="1")
    repo.git("switch", "-q", "-c", "change")
    head = commit(b="1")
    repo.git("switch", "-q", "main")
    tip = commit(c="1")
    repo.git("switch", "-q", "-c", "merge")
    repo.git("merge", "-q", "--no-ff", "change")
    return SimpleNamespace(url=repo.path.as_uri(), base=base, head=head, tip=tip)


def git(folder, *args):
    return subprocess.check_output(["git", "-C", folder, *args], text=True).strip()


@pytest.fixture
def job(origin, tmp_path):
    """Runs the steps `base` and `run` in a shallow clone. Keywords are the action's inputs."""
    workspace, tools = tmp_path / "workspace", tmp_path / "mtpcheck-env/bin"
    tools.mkdir(parents=True)
    paths = os.pathsep.join(sys.path)
    python = f'#!/bin/sh\nshift\nPYTHONPATH="{paths}" exec "{sys.executable}" "$@"\n'
    for name, script in (("python", python), ("mtpcheck", RECORDER)):
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)

    def run_step(name, context):
        output = tmp_path / f"{name}-output"
        output.touch()
        values = STEPS[name]["env"].items()
        env = {key: context.get(value.strip("${} "), "") for key, value in values}
        env |= {"RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": output, "MTPCHECK_CACHE": tmp_path}
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[name]["run"]]
        log = subprocess.check_output(shell, cwd=workspace, env=os.environ | env, text=True)
        return log, dict(line.split("=", 1) for line in output.read_text().splitlines())

    def run(branch="merge", base=origin.base, depth=("--depth=1",), **inputs):
        git(tmp_path, "clone", "-q", *depth, "--single-branch", "-b", branch, origin.url, workspace)
        (workspace / "pkg/a.py").write_text("edited by the job")
        (workspace / "vllm").symlink_to("pkg")
        inputs = {name: spec["default"] for name, spec in ACTION["inputs"].items()} | inputs
        context = {f"inputs.{name}": value for name, value in inputs.items()}
        context |= {BASE: base, "github.event.pull_request.head.sha": origin.head}
        before = git(workspace, "status", "--porcelain=2", "--branch"), git(workspace, "show-ref")
        log, found = run_step("base", context) if inputs["since"] not in ("", "none") else ("", {})
        after = git(workspace, "status", "--porcelain=2", "--branch"), git(workspace, "show-ref")
        assert after == before
        _, outputs = run_step(
            "run", context | {"steps.base.outputs.commit": found.get("commit", "")}
        )
        arguments = (tmp_path / "arguments").read_text().splitlines()
        since = [word.partition("=")[2] for word in arguments if word.startswith("--since=")]
        return SimpleNamespace(
            since=since, arguments=arguments, log=log, folder=workspace, outputs=found | outputs
        )

    return run


def test_a_pull_request_is_held_against_the_commit_that_it_was_merged_into(job, origin, tmp_path):
    done = job(baseline="known.json")
    assert done.since == [origin.tip]
    assert git(done.folder, "show", f"{origin.tip}:pkg/c.py") == "1"
    assert "--baseline=known.json" in done.arguments
    assert done.outputs["cache"] == str(tmp_path / "revisions")
    assert origin.tip in done.outputs["key"]
    assert Path(done.outputs["lcov"]).exists()


def test_a_checkout_that_is_no_such_merge_is_held_against_the_events_base(job, origin):
    assert job(branch="change").since == [origin.base]


@pytest.mark.parametrize(
    "settings",
    [
        {"base": ""},
        {"since": "none"},
        {"since": ""},
        {"engine": "vllm@0.29.0"},
        {"engine": "vllm"},
        {"engine": "http://localhost:8000"},
        {"args": "--update-baseline"},
    ],
    ids=str,
)
def test_there_is_no_default_outside_the_checkout_of_a_pull_request(job, settings):
    done = job(**settings)
    assert (done.since, done.log) == ([], "")


def test_a_base_that_cannot_be_fetched_gives_a_warning_and_a_plain_run(job):
    done = job(branch="change", base="1" * 40)
    assert done.since == []
    assert done.log.startswith("::warning")


def test_a_named_branch_is_fetched_and_a_full_clone_stays_full(job, origin):
    done = job(branch="change", depth=(), since="origin/main")
    assert done.since == [origin.tip]
    assert git(done.folder, "rev-parse", "--is-shallow-repository") == "false"


@pytest.mark.parametrize("since", ["$(touch run)", "--upload-pack=touch", "main:refs/heads/new"])
def test_a_revision_that_git_does_not_know_reaches_mtpcheck_as_text(job, since):
    done = job(since=since)
    assert done.since == [since]
    assert not (done.folder / "run").exists()
