"""The wheel's public interface is a compatible superset of every recorded release's."""

import copy
import json
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("wheel")

ROOT = Path(__file__).parents[3]
RECORDER = Path(__file__).with_name("record_surface.py")
RELEASES = sorted((ROOT / "harness/tests/stored").glob("*/surface.json"))
RUN = ("commands", "mtpcheck", "run")
GENERATE = ("modules", "mtpref", "LLM", "generate")


def breaking_changes(released, current, path=()):
    """Lists the changes from one node of a surface to another that can break a user's program."""
    where = " > ".join(path)
    changes = [
        f"{where}: {key} was {value!r}, and is {current.get(key)!r}"
        for key, value in released.items()
        if key != "members" and not is_compatible(key, value, current.get(key))
    ]
    old_members, new_members = released.get("members", {}), current.get("members", {})
    for name, old in old_members.items():
        if name not in new_members:
            changes.append(f"{where}: {name} is gone")
            continue
        new = new_members[name]
        changes += breaking_changes(old, new, (*path, name))
        for other in new.get("excludes", ()):
            if other in old_members and other not in old.get("excludes", ()):
                changes.append(f"{where}: {name} cannot be combined with {other}")
    for name, new in new_members.items():
        if new.get("required") and name not in old_members:
            changes.append(f"{where}: {name} is new, and is required")
    for key in ("choices", "accepts"):
        if key in current and key not in released:
            changes.append(f"{where}: it took any value, and is limited to {current[key]}")
    return changes


def is_compatible(key, old, new):
    if key in ("choices", "accepts"):  # Without the key, an argument takes any value.
        return new is None or set(old) <= set(new)
    if key == "bases":
        return set(old) <= set(new or ())
    if key == "required":
        return old or not new
    return key == "excludes" or old == new


@pytest.fixture(scope="module")
def current(installed, tmp_path_factory):
    done = installed.run("python", RECORDER, ROOT, cwd=tmp_path_factory.mktemp("cwd"))
    return json.loads(done.stdout)


@pytest.fixture
def released():
    return json.loads(RELEASES[0].read_text())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.parent.name)
def test_nothing_that_was_released_is_removed_or_changed(release, current):
    assert breaking_changes(json.loads(release.read_text()), current) == []


def members_at(surface, path):
    for name in path:
        surface = surface["members"][name]
    return surface["members"]


def changes_after(released, path, edit):
    """Edits the members at one place in a copy of the surface, and compares it with the release."""
    edited = copy.deepcopy(released)
    edit(members_at(edited, path))
    return [change.rpartition(" > ")[2] for change in breaking_changes(released, edited)]


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        (lambda flags: flags.pop("--seed"), "run: --seed is gone"),
        (lambda flags: flags["--seed"].update(default=1), "--seed: default was 0, and is 1"),
        (lambda flags: flags["--seed"].update(required=True), "required was False, and is True"),
        (lambda flags: flags["--seed"].update(excludes=["--out"]), "combined with --out"),
        (lambda flags: flags["--profile"]["choices"].remove("ci"), "--profile: choices was"),
        (lambda flags: flags["--checks"]["accepts"].remove("init"), "--checks: accepts was"),
        (lambda flags: flags["--device"].update(choices=["cpu"]), "is limited to ['cpu']"),
        (lambda flags: flags.update({"--new": {"required": True}}), "--new is new, and is req"),
    ],
    ids=[
        "removed-flag",
        "changed-default",
        "flag-made-required",
        "flags-made-exclusive",
        "removed-choice",
        "removed-check",
        "values-limited",
        "new-required-flag",
    ],
)
def test_a_breaking_change_to_a_command_is_reported(released, edit, change):
    (reported,) = changes_after(released, RUN, edit)
    assert change in reported


def test_a_new_optional_flag_is_compatible(released):
    flag = {"--new": {"required": False, "default": 1}}
    assert changes_after(released, RUN, lambda flags: flags.update(flag)) == []


def changes_with_signature(released, function):
    """Compares the released `LLM.generate` with a function, as the recorder describes it."""
    described = runpy.run_path(str(RECORDER))["describe_function"](function)
    return changes_after(released, GENERATE[:-1], lambda llm: llm.update(generate=described))


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (lambda self, prompts, params=None: None, "sampling_params is gone"),
        (lambda self, prompts, sampling_params=(): None, "default was 'None', and is '()'"),
        (lambda self, prompts, sampling_params=None, *, new: None, "new is new, and is required"),
        (lambda self, prompts, new=0, sampling_params=None: None, "position was 2, and is 3"),
        (lambda self, prompts, *, sampling_params=None: None, "position was 2, and is None"),
        (lambda self, prompts, /, sampling_params=None: None, "by_keyword was True"),
    ],
    ids=[
        "renamed-parameter",
        "changed-default",
        "new-required-parameter",
        "moved-parameter",
        "made-keyword-only",
        "made-positional-only",
    ],
)
def test_a_breaking_change_to_a_signature_is_reported(released, function, change):
    (reported,) = changes_with_signature(released, function)
    assert change in reported


def test_a_new_optional_parameter_at_the_end_is_compatible(released):
    def generate(self, prompts, sampling_params=None, new=0): ...

    assert changes_with_signature(released, generate) == []


def test_a_new_abstract_method_of_backend_is_reported(released):
    backend, method = ("modules", "mtpcheck.api", "Backend"), {"close": {"required": True}}
    changes = changes_after(released, backend, lambda members: members.update(method))
    assert changes == ["Backend: close is new, and is required"]
