"""Prints the public interface of the installed mtpcheck as JSON.

To record a release, install its wheel and pytest in an environment, and run:

    python record_surface.py CHECKOUT > harness/tests/stored/N/surface.json

CHECKOUT is the release's source tree, which has what a wheel lacks: the action, the pre-commit
hooks and the docs. The script uses no private name of mtpcheck, so it works on any release.

The output is a tree. Each node is a dict of properties, and has its children under "members".
`test_surface.py` defines which changes to that tree are compatible.
"""

import argparse
import dataclasses
import importlib
import importlib.metadata
import inspect
import json
import re
import runpy
import sys
import tomllib
import typing
from pathlib import Path
from unittest import mock

import yaml

PUBLIC_MODULES = ("mtpcheck", "mtpcheck.api", "mtpcheck.guard", "mtpref")
#: An argument's `type` is a function, so it is described by which of these values it accepts.
SAMPLE_VALUES = (
    "0", "2", "0.5", "key=value", "calls", "aliasing", "init", "batch", "metadata", "decoding",
    "sampling", "compare", "gpu_tests", "calls,init",
)  # fmt: skip
DOCUMENTED_VARIABLE = r"\b(?:MTPCHECK|MTPREF|XDG|FASTDEPLOY)_[A-Z_]+\b"


def record_surface(checkout):
    entry_points = importlib.metadata.distribution("mtpcheck").entry_points
    console_script = entry_points.select(group="console_scripts")["mtpcheck"].load()
    plugin = entry_points.select(group="pytest11")["mtpcheck"].load()
    docs = "\n".join(page.read_text() for page in sorted((checkout / "docs").glob("*.md")))
    sections = {
        "commands": {
            "mtpcheck": describe_parser(parser_of(console_script)),
            "python -m mtpref.tiny": describe_parser(
                parser_of(lambda: runpy.run_module("mtpref.tiny", run_name="__main__"))
            ),
        },
        "pytest plugin": describe_plugin(plugin),
        "modules": {name: describe_module(name) for name in PUBLIC_MODULES},
        "entry points": {f"{point.group}: {point.name}": {} for point in entry_points},
        "entry point groups": {group: {} for group in groups_in_examples(checkout)},
        "action": describe_action(checkout / "action.yml"),
        "pre-commit hooks": describe_hooks(checkout / ".pre-commit-hooks.yaml"),
        "[tool.mtpcheck]": {key: {} for key in documented_settings(docs)},
        "environment variables": {
            name: {} for name in sorted(re.findall(DOCUMENTED_VARIABLE, docs))
        },
    }
    return {"members": {name: {"members": members} for name, members in sections.items()}}


def parser_of(main):
    """Returns the parser that a program builds, by stopping the program as it starts to parse."""
    with mock.patch.object(
        argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit
    ) as parse:
        try:
            main()
        except SystemExit:
            return parse.call_args.args[0]
    raise RuntimeError("the program did not parse its arguments with argparse")


def describe_parser(parser):
    """Describes subcommands and flags by name, and positional arguments by position."""
    members = {}
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            members |= {name: describe_parser(sub) for name, sub in action.choices.items()}
        else:
            for name in action.option_strings or [f"positional {positionals.index(action) + 1}"]:
                members[name] = describe_argument(action, parser)
    return {"members": members}


def describe_argument(action, parser):
    node = {
        "action": type(action).__name__.strip("_"),
        "nargs": action.nargs,
        # Before Python 3.12, argparse calls a positional with nargs="*" required.
        "required": action.required and action.nargs != "*",
        "default": action.default,
    }
    if action.choices is not None:
        node["choices"] = list(action.choices)
    if action.type not in (None, Path):
        node["accepts"] = [value for value in SAMPLE_VALUES if accepts(action.type, value)]
    for group in parser._mutually_exclusive_groups:
        if action in group._group_actions:
            others = [other for other in group._group_actions if other is not action]
            node["excludes"] = [flag for other in others for flag in other.option_strings]
    return node


def accepts(convert, value):
    try:
        convert(value)
    except (ValueError, argparse.ArgumentTypeError):
        return False
    return True


def describe_plugin(plugin):
    parser, config = mock.Mock(), mock.Mock()
    parser.getgroup.return_value = parser
    plugin.pytest_addoption(parser)
    plugin.pytest_configure(config)
    members = {}
    for call in parser.addoption.call_args_list:
        for flag in call.args:
            members[flag] = {
                "action": call.kwargs.get("action", "store"),
                "default": call.kwargs.get("default"),
            }
    for call in parser.addini.call_args_list:
        members[f"ini key {call.args[0]}"] = {
            "type": call.kwargs.get("type"),
            "default": call.kwargs.get("default"),
        }
    for call in config.addinivalue_line.call_args_list:
        members[f"marker {call.args[1].partition(':')[0]}"] = {}
    for name, value in vars(plugin).items():
        # pytest 8.4 and later wrap a fixture in an object; earlier ones mark the function.
        if "Fixture" in type(value).__name__ or hasattr(value, "_pytestfixturefunction"):
            members[f"fixture {name}"] = {}
    return members


def describe_module(name):
    module = importlib.import_module(name)
    return {"members": {public: describe(getattr(module, public)) for public in module.__all__}}


def describe(value):
    if inspect.isclass(value):
        return describe_class(value)
    return describe_function(value) if callable(value) else {}


def describe_class(cls):
    own_classes = [base for base in cls.__mro__ if base.__module__.startswith(PUBLIC_MODULES)]
    members = {}
    for base in reversed(own_classes):
        members |= {name: {} for name in inspect.get_annotations(base) if is_public(name)}
        for name, value in vars(base).items():
            if name in ("__enter__", "__exit__"):
                members[name] = {}
            elif is_public(name) and inspect.isroutine(value):
                members[name] = describe_function(getattr(base, name))
            elif is_public(name):
                members[name] = {} if isinstance(value, property) else {"default": repr(value)}
    node = {"bases": [base.__name__ for base in cls.__mro__ if base.__module__ == "builtins"]}
    if dataclasses.is_dataclass(cls):
        node["frozen"] = cls.__dataclass_params__.frozen
        members |= describe_fields(cls)
    return node | {"members": members}


def is_public(name):
    return name == "__init__" or not name.startswith("_")


def describe_fields(cls):
    """Describes a dataclass's fields, and under each the fields of the dataclass that it holds."""
    hints, members = typing.get_type_hints(cls), {}
    for field in dataclasses.fields(cls):
        node = members[field.name] = {}
        if field.default is not dataclasses.MISSING:
            node["default"] = repr(field.default)
        elif field.default_factory is not dataclasses.MISSING:
            node["default"] = repr(field.default_factory())
        for held in (hints[field.name], *typing.get_args(hints[field.name])):
            if dataclasses.is_dataclass(held):
                node["members"] = describe_fields(held)
    return members


def describe_function(function):
    parameters = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            parameters["*"] = {}
        elif parameter.kind is parameter.VAR_KEYWORD:
            parameters["**"] = {}
        elif parameter.name != "self":
            node = parameters[parameter.name] = {"required": parameter.default is parameter.empty}
            if parameter.default is not parameter.empty:
                node["default"] = repr(parameter.default)
            if parameter.kind is not parameter.KEYWORD_ONLY:
                node["position"] = position
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                node["by_keyword"] = True
    # Every subclass is required to define an abstract method.
    return {"required": getattr(function, "__isabstractmethod__", False), "members": parameters}


def groups_in_examples(checkout):
    for path in sorted(checkout.glob("examples/*/pyproject.toml")):
        yield from tomllib.loads(path.read_text()).get("project", {}).get("entry-points", {})


def describe_action(path):
    action = yaml.safe_load(path.read_text())
    inputs = {
        f"input {name}": {"required": spec.get("required", False), "default": spec.get("default")}
        for name, spec in action["inputs"].items()
    }
    return inputs | {f"output {name}": {} for name in action["outputs"]}


def describe_hooks(path):
    """A user's own `args` replace the hook's, so the split between `entry` and `args` is public."""
    keys = ("entry", "args", "language", "pass_filenames")
    hooks = yaml.safe_load(path.read_text())
    return {hook["id"]: {key: hook.get(key) for key in keys} for hook in hooks}


def documented_settings(docs):
    for table in re.findall(r"^\[tool\.mtpcheck\]\n.*?(?=^```)", docs, re.MULTILINE | re.DOTALL):
        yield from tomllib.loads(table)["tool"]["mtpcheck"]


def as_json(node, indent=""):
    """Formats the tree with one line for each leaf, so that two releases give a readable diff."""
    properties = {key: value for key, value in node.items() if key != "members"}
    text = json.dumps(properties, default=str)
    if "members" not in node:
        return text
    inner = indent + "  "
    members = ",".join(
        f"\n{inner}{json.dumps(name)}: {as_json(member, inner)}"
        for name, member in node["members"].items()
    )
    opening = f"{text[:-1]}, " if properties else "{"
    return f'{opening}"members": {{{members}\n{indent}}}}}'


if __name__ == "__main__":
    print(as_json(record_surface(Path(sys.argv[1]))))
