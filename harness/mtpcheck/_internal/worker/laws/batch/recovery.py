"""Checks recovery, which puts a sampler's outputs back in the scheduler's order of requests.

The law makes up outputs in the order of the batch's rows and passes them to the engine. The result
must equal the same outputs, made up in the scheduler's order.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.values import show
from mtpcheck._internal.scenarios.batch import MAX_TOKENS_PER_STEP, NAMES, Op
from mtpcheck._internal.worker.debugger.journal import JOURNAL
from mtpcheck._internal.worker.engines.protocol import Array, BatchDriver, Recovered
from mtpcheck._internal.worker.laws.arrays import is_array, to_numpy
from mtpcheck._internal.worker.laws.batch.picture import recovery_picture
from mtpcheck._internal.worker.laws.engine_package import EnginePackage

#: The outputs that have a row for each token, and not for each request.
_RAGGED = ("logprob_ids", "logprobs", "ranks")
#: The fewest unused entries at the end of a ragged output. Like an engine's fixed-size buffer, the
#: output also has at least as many entries as the batch has rows.
_MIN_UNUSED_ENTRIES = 2


def judge_recovery(
    driver: BatchDriver,
    engine_package: EnginePackage,
    op: Op,
    live: list[str],
    judgement: Judgement,
) -> None:
    """Run one "recover" operation, and add its findings to `judgement`."""
    counts = dict(zip(live, op.counts, strict=True))
    slots, positions = driver.slots(), driver.positions()
    in_batch_order = _sampler_outputs(slots, driver.rows(), counts, op.logprobs)
    expected = _sampler_outputs(positions, driver.rows(), counts, op.logprobs)
    moved = any(slots[name] != positions[name] for name in live)
    while True:
        try:
            recovered = driver.recover(
                {name: array.copy() for name, array in in_batch_order.items()}
            )
            break
        except Exception as error:
            workaround = driver.step_past(error)
            notes = [Note("behind it", workaround)] if workaround else []
            judgement.findings.append(engine_package.crash_finding("batch", error, notes))
            if workaround is None:
                judgement.cut_short = True
                return
    if moved:
        judgement.judged.append("recovery")
    for output in recovered:
        judgement.judged.append(output.name)
        wanted = expected[output.source]
        actual = _as_array(output.value)
        if output.source in _RAGGED and actual.ndim:
            wanted, actual = wanted[: sum(op.counts)], actual[: sum(op.counts)]
        JOURNAL.write(partial(_describe_output, output.name, wanted, actual))
        if actual.shape != wanted.shape or (actual != wanted).any():
            judgement.findings.append(
                _finding(output, wanted, actual, expected, driver, engine_package)
            )


def _describe_output(name: str, wanted: Array, actual: Array) -> list[str]:
    remark = "" if np.array_equal(wanted, actual) else f", expected {show(wanted)}"
    return [f"{name} = {show(actual)}{remark}"]


def _as_array(value: Any) -> Array:
    """Convert a recovered tensor, or a list of rows. What has lost its rows becomes empty."""
    if isinstance(value, list | tuple):
        rows = [to_numpy(row) if is_array(row) else np.asarray(row) for row in value]
        return np.stack(rows) if len({row.shape for row in rows}) == 1 else np.zeros(0)
    return to_numpy(value) if is_array(value) else np.zeros(0)


def _sampler_outputs(
    rows: Mapping[str, int], size: int, counts: Mapping[str, int], logprobs: bool
) -> dict[str, Array]:
    """Make up a sampler's outputs with each request in the given row. Every token is distinct."""
    tokens = np.full((size, MAX_TOKENS_PER_STEP), -1, dtype=np.int64)
    lengths = np.zeros(size, dtype=np.int32)
    for name, count in counts.items():
        first = 10 * (NAMES.index(name) + 1)
        tokens[rows[name], :count] = first + np.arange(count)
        lengths[rows[name]] = count
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    outputs: dict[str, Array] = {"tokens": tokens, "counts": lengths, "offsets": offsets}
    if logprobs:
        flat = np.concatenate(
            [tokens[tokens >= 0], np.arange(max(_MIN_UNUSED_ENTRIES, size - offsets[-1]))]
        )
        outputs["logprob_ids"] = np.stack([flat, flat + 5], axis=1)
        outputs["logprobs"] = (-outputs["logprob_ids"] / 8).astype(np.float32)
        outputs["ranks"] = flat + 1
    return outputs


def _finding(
    output: Recovered,
    wanted: Array,
    actual: Array,
    expected: Mapping[str, Array],
    driver: BatchDriver,
    engine_package: EnginePackage,
) -> Finding:
    rule, fix = "wrong-output", "move its rows by the same order as the other outputs"
    message = f"After recovery, '{output.name}' is not in the scheduler's order of requests."
    if output.source == "offsets":
        rule, fix = "broken-offsets", "compute it again from the recovered counts"
        message = (
            f"After recovery, '{output.name}' is not the prefix sum of the token counts "
            f"{show(expected['counts'])}."
        )
    elif output.source in _RAGGED:
        fix = "it has a row for each token, so move each request's run of rows as one"
    notes = (Note("expected", show(wanted)), Note("got", show(actual)), Note("fix", fix))
    path, line = engine_package.locate(driver.recovery)
    name, counts = output.name, expected["counts"]
    picture = recovery_picture(name, output.source, wanted, actual, counts, driver.positions())
    return Finding(
        "batch", rule, "error", message, path, line, subject=name, notes=notes, picture=picture
    )
