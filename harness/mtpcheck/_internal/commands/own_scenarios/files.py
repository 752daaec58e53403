"""Finds a user's scenario files, and reads each with the defaults of the format."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mtpcheck._internal.commands.own_scenarios.parse import parse_scenario
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import check_nesting, decode_text
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.results.replay import SCHEMA, EngineChoice
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES

DEFAULT_MAX_TOKENS = 32
_SUFFIXES = (".json", ".toml")
#: In a folder these count as scenario files too, so that they are refused and not passed over.
_OTHER_FORMATS = (".yaml", ".yml", ".jsonl")
#: For each law but `decoding`, a key that only its scenarios have at the top.
_TELLING_KEYS = {"batch": "ops", "metadata": "groups", "sampling": "params"}


@dataclass(frozen=True)
class ScenarioFile:
    """One file's scenario, before an engine is known. `fit.scenario_for` completes it."""

    #: The file's path as messages show it.
    name: str
    law: str
    #: A text prompt stands here as a prompt of one token.
    scenario: Any
    #: The text prompts, by the index of their request.
    texts: Mapping[int, str] = field(default_factory=dict)
    #: The keys of `settings` that the file gives.
    given_settings: tuple[str, ...] = ()
    #: For a replay file, the engine on which it was written.
    found_on: EngineChoice | None = None


def read_scenario_files(paths: Iterable[Path]) -> tuple[ScenarioFile, ...]:
    """Read these files, and those in these folders. Any problem raises a UsageError."""
    found = {file.resolve(): file for path in paths for file in _files_at(path.expanduser())}
    return tuple(map(read_scenario_file, found.values()))


def read_scenario_file(path: Path) -> ScenarioFile:
    here = Path.cwd()
    name = str(path.relative_to(here) if path.is_relative_to(here) else path)
    try:
        return _parse_file(name, _load(path))
    except OSError as error:
        raise UsageError(f"cannot read the scenario file {name}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name}: {error}") from None


def _files_at(path: Path) -> list[Path]:
    if not os.path.isdir(path):  # noqa: PTH112 (it never raises)
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in (*_SUFFIXES, *_OTHER_FORMATS)
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise UsageError(f"{path} holds no scenario file; their names end in .json or .toml")
    return files


def _load(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"a scenario file must be JSON or TOML, and not {suffix}")
    try:
        text = decode_text(path.read_bytes())
        if suffix == ".toml":
            data = tomllib.loads(text)
        else:
            data = json.loads(text, object_pairs_hook=_without_repeated_keys)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise ValueError(
            f"it is not valid {'TOML' if suffix == '.toml' else 'JSON'}: {error}"
        ) from None
    check_nesting(data)
    if not isinstance(data, dict):
        raise ValueError('it must hold one scenario, such as {"requests": [{"prompt": "Hello"}]}')
    return data


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key:.60} is given twice")
        result[key] = value
    return result


def _parse_file(name: str, data: dict[str, Any]) -> ScenarioFile:
    law, found_on = data.pop("law", None), None
    data.pop("description", None)
    if (schema := data.pop("schema", SCHEMA)) not in range(1, SCHEMA + 1):
        raise ValueError(f"schema is {schema!r:.40}, but this mtpcheck reads up to {SCHEMA}")
    if isinstance(data.get("scenario"), dict) and isinstance(data.get("finding"), dict):
        law = data["finding"].get("check")
        if law == "compare":
            raise ValueError("it is a finding of compare, which only `mtpcheck replay` can play")
        found_on = from_json(EngineChoice, data.get("found_on", {}), "found_on")
        data = data["scenario"]
    elif data.keys() == {"scenario"} and isinstance(data["scenario"], dict):
        data = data["scenario"]
    law = _law_of(data) if law is None else law
    if not isinstance(law, str) or law not in SCENARIO_TYPES:
        raise ValueError(f"law is {law!r:.40}, but it must be one of {', '.join(SCENARIO_TYPES)}")
    if law != "decoding":
        scenario = parse_scenario(SCENARIO_TYPES[law], data)
        return ScenarioFile(name, law, scenario, found_on=found_on)
    texts = _fill_in_requests(data.get("requests"))
    scenario = parse_scenario(SCENARIO_TYPES[law], {"settings": {}, **data})
    return ScenarioFile(name, law, scenario, texts, tuple(data.get("settings", ())), found_on)


def _law_of(data: Mapping[str, Any]) -> str:
    """Tell the law from the keys. `params` beside `requests` is only a key in the wrong place."""
    keys = set(data) - ({"params"} if "requests" in data else set())
    return next((law for law, key in _TELLING_KEYS.items() if key in keys), "decoding")


def _fill_in_requests(requests: object) -> dict[int, str]:
    """Give each request its default length. Take the text prompts out, and return them."""
    texts = {}
    for index, request in enumerate(requests if isinstance(requests, list) else ()):
        if isinstance(request, dict):
            request.setdefault("max_tokens", DEFAULT_MAX_TOKENS)
            if isinstance(text := request.get("prompt"), str):
                if not text:
                    raise ValueError(f"requests[{index}].prompt is empty")
                texts[index], request["prompt"] = text, [0]
    return texts
