"""Splits a file of prompts into records: JSON values, the rows of a table, or lines of text."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mtpcheck._internal.compare.prompt_files.shapes import KEYS, LIST_KEYS, is_message, is_tokens
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import check_nesting, decode_text

_VALUE_START = re.compile(r"[^\s,]")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
#: A table's header may come after this many rows of titles.
_MAX_TITLE_ROWS = 10


class Record(NamedTuple):
    place: str  # for error messages
    value: Any


def read_records(path: Path, key: str | None) -> list[Record]:
    """Split a file into records.

    It is read as JSON if its suffix says so, or if the file or its first line is an object or
    array.
    """
    text, suffix = _read_text(path), path.suffix.lower()
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if not lines:
        return []
    if suffix in _JSON_SUFFIXES or any(map(_is_structured, (next(iter(lines.values())), text))):
        return _json_records(path, text, key)
    if suffix in _TABLE_SUFFIXES or key:
        return list(_table_records(path, text, key))
    return [Record(f"line {number}", line) for number, line in lines.items()]


def _read_text(path: Path) -> str:
    try:
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (byte {error.start}); save it as that") from None
    if "\0" in text:
        raise UsageError(f"{path} is not a text file. Save it as JSON Lines, CSV or plain text.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _is_structured(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _json_records(path: Path, text: str, key: str | None) -> list[Record]:
    records, decoder = [], json.JSONDecoder()
    end, counted_until, line = 0, 0, 1
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", counted_until, found.start())
        counted_until = found.start()
        try:
            value, end = decoder.raw_decode(text, found.start())
            check_nesting(value)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}: not JSON that can be read ({error})") from None
        records.append(Record(f"line {line}", value))
    items = records[0].value if len(records) == 1 else None
    if isinstance(items, dict) and (key or "").partition(".")[0] not in items:
        items = items.get("prompts", items.get("data"))
    if isinstance(items, list) and not is_tokens(items) and not any(map(is_message, items)):
        return [Record(f"item {number}", item) for number, item in enumerate(items, 1)]
    return records


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not empty, with the number of its last line."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}") from None


def _find_header(path: Path, text: str, key: str | None) -> tuple[str, int, list[str]]:
    """Return the delimiter, and the line and the names of the first row with a prompt's column."""
    wanted = {key.strip().lower()} if key else set(KEYS)
    headers = [
        (delimiter, line, names)
        for delimiter in ("\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|")
        for line, row in islice(_rows(path, text, delimiter), _MAX_TITLE_ROWS + 1)
        if wanted.intersection(names := [cell.strip().lower() for cell in row])
    ]
    if not headers:
        first_line = text.strip().partition("\n")[0]
        raise UsageError(
            f"{path} has no column named {key or 'prompt, text or question'}; it starts with "
            f"{first_line!r:.100}. Name the prompts' column with --prompt-key. If each line is a "
            "prompt, end the file's name with .txt."
        )
    return min(headers, key=lambda header: (header[1], -len(header[2])))


def _table_records(path: Path, text: str, key: str | None) -> Iterator[Record]:
    delimiter, header_line, names = _find_header(path, text, key)
    columns = [key.strip().lower()] if key else [name for name in names if name in KEYS]
    is_instruction = sorted(columns) == ["input", "instruction"]
    if not is_instruction and sum(name in columns for name in names) > 1:
        raise UsageError(
            f"{path}, line {header_line}: several columns could hold the prompts "
            f"({', '.join(columns)}). Name one with --prompt-key."
        )
    # After a quote that is never closed, the rest of the file is one cell, even these empty lines.
    last_line, previous_line = text.count("\n") + 1, 0
    for line, row in _rows(path, f"{text}\n\n", delimiter):
        if line > last_line:
            raise UsageError(
                f"{path}: a double quote in the row after line {previous_line} is never closed. "
                "Put the whole prompt in double quotes, and write each one inside it twice."
            )
        previous_line = line
        if line <= header_line or [cell.strip().lower() for cell in row] == names:
            continue
        if any(map(str.strip, row[len(names) :])):
            raise UsageError(
                f"{path}, line {line}: it has {len(row)} fields, and the header has {len(names)}. "
                f"Put a prompt that has {delimiter!r} in double quotes."
            )
        cells = {name: _cell_value(name, cell) for name, cell in zip(names, row, strict=False)}
        yield Record(f"line {line}", cells)


def _cell_value(column: str, cell: str) -> Any:
    """Return a cell's value. Token ids and conversations are stored in a cell as JSON."""
    if column not in LIST_KEYS:
        return cell
    with suppress(ValueError, RecursionError):
        check_nesting(value := json.loads(cell))
        return value if isinstance(value, list) else [value]
    return [None]  # This value holds no prompt, so the row is refused and not misread as text.
