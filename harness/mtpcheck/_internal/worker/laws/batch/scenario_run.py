"""Plays one scenario on an engine's batch, and checks every request's rows after each step."""

from dataclasses import replace
from typing import Any

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import Finding, Note, Severity
from mtpcheck._internal.results.pictures import Picture
from mtpcheck._internal.scenarios.batch import (
    CAPACITY,
    ENTERS,
    LEAVES,
    MOVES,
    NAMES,
    BatchScenario,
    BatchStateMachine,
    Op,
)
from mtpcheck._internal.worker.debugger.journal import JOURNAL
from mtpcheck._internal.worker.engines.protocol import BatchDriver
from mtpcheck._internal.worker.laws.batch.classify import (
    FieldTraits,
    Rows,
    equal,
    read_all,
)
from mtpcheck._internal.worker.laws.batch.expected_rows import ExpectedRow, ExpectedRows
from mtpcheck._internal.worker.laws.batch.fields import Field
from mtpcheck._internal.worker.laws.batch.picture import StepHistory
from mtpcheck._internal.worker.laws.batch.recovery import judge_recovery
from mtpcheck._internal.worker.laws.engine_package import EnginePackage


class ScenarioRun:
    """One scenario, which the constructor plays from an empty batch. `judgement` is the outcome."""

    def __init__(
        self,
        driver: BatchDriver,
        engine_package: EnginePackage,
        traits: dict[Field, FieldTraits],
        scenario: BatchScenario,
    ) -> None:
        self._driver, self._engine_package = driver, engine_package
        #: A field is dropped once it is wrong, because it would be wrong in every later step too.
        self._traits = dict(traits)
        self._machine = BatchStateMachine(scenario.reorder)
        self._expected_rows = ExpectedRows()
        #: The requests that have entered since the batch last settled.
        self._unsettled: set[str] = set()
        self._slots: dict[str, int] = {}
        self._history = StepHistory()
        self.judgement = Judgement()
        self.crashed_in_batch = False
        #: For each live request, the operation that would admit it in its current phase.
        self.entries: dict[str, Op] = {}
        #: The requests that entered a row which another request had left.
        self.reused: set[str] = set()
        self._used_rows: set[int] = set()
        #: The requests that have finished or were aborted. A preempted one may keep its row.
        self._ended: set[str] = set()
        driver.reset(scenario.reorder, CAPACITY)
        self._rows = read_all(driver, self._traits)
        # A finding lists the scenario's settings as its first steps, and counts from 1.
        first_number = 1 + len(scenario.steps()) - len(scenario.ops)
        for number, op in enumerate(scenario.ops, first_number):
            with JOURNAL.step(number, op.describe(), self.judgement):
                can_go_on = self._run_step(op)
                JOURNAL.write(self._describe_rows)
            if not can_go_on:
                self.judgement.cut_short = True
                break
        self.judgement.judged = sorted(set(self.judgement.judged))

    def _describe_rows(self) -> list[str]:
        if self.crashed_in_batch:
            return []
        live = self._machine.live
        rows = sorted((row, name) for name, row in self._slots.items() if name in live)
        listed = "   ".join(f"row {row}: {name} ({live[name]})" for row, name in rows)
        return [listed or "The batch is empty."]

    def _run_step(self, op: Op) -> bool:
        """Perform and judge one operation. Return whether the scenario can go on."""
        if op.kind == "recover":
            if self._driver.capabilities.has_recovery:
                live, found = list(self._machine.live), self.judgement.findings
                earlier = len(found)
                judge_recovery(self._driver, self._engine_package, op, live, self.judgement)
                found[earlier:] = map(self._history.with_earlier_steps, found[earlier:])
            return True
        try:
            self._perform(op)
        except Exception as error:
            self.judgement.findings.append(self._engine_package.crash_finding("batch", error))
            self.crashed_in_batch = True
            return False
        self._machine.apply(op)
        before, old_slots = self._rows, self._slots
        self._slots = dict(self._driver.slots())
        if not self._judge_slots(op):
            return False
        in_step = self._judge_lengths(op)
        self._rows = read_all(self._driver, self._traits)
        self._track_requests(op)
        self._update_expected_rows(op, before)
        self._history.record(op, self._slots, self._rows)
        self._judge_rows(op, before, old_slots)
        return in_step

    def _perform(self, op: Op) -> None:
        driver = self._driver
        if op.kind in ENTERS:
            driver.enter(op, NAMES.index(op.request))
        elif op.kind in LEAVES:
            driver.leave(op)
        elif op.kind == "advance":
            driver.advance(op.request)
        elif op.kind == "swap":
            driver.swap(self._slots[op.request], self._slots[op.other])
        elif op.kind == "condense":
            driver.condense()
        else:
            driver.reorder()
        if op.kind in MOVES:
            driver.settle()

    def _track_requests(self, op: Op) -> None:
        if op.kind in ENTERS:
            self.entries[op.request] = op
            self._ended.discard(op.request)
            if self._slots[op.request] in self._used_rows:
                self.reused.add(op.request)
            self._used_rows.add(self._slots[op.request])
        elif op.kind in LEAVES:
            del self.entries[op.request]
            if op.kind != "preempt":
                self._ended.add(op.request)
        elif op.kind == "advance":
            self.entries[op.request] = replace(self.entries[op.request], phase="decode")

    def _update_expected_rows(self, op: Op, before: Rows) -> None:
        """Record the values that this step gave to a request, and mark the rows that got none."""
        if op.kind in ENTERS:
            self._expected_rows.forget(op.request)
            self._unsettled.add(op.request)
        for field, traits in self._traits.items():
            rows = self._rows[field]
            if traits.deferred:
                if op.kind in MOVES:
                    for request in self._unsettled & self._slots.keys():
                        self._expected_rows.expect_row(field, request, rows[self._slots[request]])
            elif op.kind in ENTERS and not traits.varies_by_request:
                slot, holders = self._slots[op.request], self._driver.holders()
                field.mark(holders, slot, NAMES.index(op.request))
                self._rows[field] = field.read(holders)
                self._expected_rows.expect_marker(field, op.request, self._rows[field][slot])
            elif op.kind in (*ENTERS, "advance"):
                slot = self._slots[op.request]
                if op.plain and traits.blank is not None:
                    self._expected_rows.expect_row(field, op.request, traits.blank)
                elif not op.plain or traits.blank is None:
                    self._expected_rows.expect_change(
                        field, op.request, before[field][slot], rows[slot]
                    )
        if op.kind in MOVES:
            self._unsettled.clear()

    def _judge_slots(self, op: Op) -> bool:
        """Check that just the live requests have rows, and that a reorder puts decodes first.

        Return False if the slot map is wrong, because the fields cannot then be judged.
        """
        live, slots = self._machine.live, self._slots
        slot_map_field = self._driver.layout.slot_map_field
        self.judgement.judged.append("slots")
        limit = self._driver.rows() if op.kind in MOVES else None
        taken = list(slots.values())
        kept = sorted(self._ended & slots.keys()) if op.kind in MOVES else []
        for request in (*live, *kept):
            if request not in live:
                problem = "has ended, but still has a row"
            elif request not in slots:
                problem = "has no row"
            elif taken.count(slots[request]) > 1:
                problem = "shares its row with another request"
            elif limit is not None and slots[request] >= limit:
                problem = f"is in row {slots[request]}, but the engine runs only {limit} rows"
            else:
                continue
            message = f"{_after(op)}, according to '{slot_map_field}', request {request} {problem}."
            picture = self._history.slots_picture(op, slots, [request])
            if request in live:
                method = self._moving_method(op, None)
                self._report("lost-request", "error", message, "slots", method, picture)
            else:
                self._report("kept-row", "error", message, "slots", None, picture)
            return False
        if op.kind == "reorder" and self._machine.reorder and not self._driver.layout.rows_stay:
            self.judgement.judged.append("order")
            in_row_order = sorted(live, key=slots.__getitem__)
            phases = [live[request] for request in in_row_order]
            if phases != sorted(phases):  # "decode" sorts before "prefill".
                message = (
                    f"After the reorder, a prefill comes before a decode in '{slot_map_field}'."
                )
                pairs = zip(in_row_order, sorted(phases), strict=True)
                misplaced = [request for request, phase in pairs if live[request] != phase]
                picture = self._history.slots_picture(op, slots, misplaced)
                self._report("not-split", "error", message, "order", None, picture)
        return True

    def _judge_lengths(self, op: Op) -> bool:
        """Check that lists with one entry for each request have the same length after a move.

        Otherwise the next request's entries would be appended at different rows. Return whether the
        lengths agree.
        """
        holders, rows = self._driver.holders(), self._driver.rows()
        lengths = {
            field: field.length(holders) for field, traits in self._traits.items() if traits.grows
        }
        if op.kind not in MOVES or len(set(lengths.values())) < 2:
            return True
        for field in (field for field, length in lengths.items() if length != rows):
            message = (
                f"After the {op.kind}, '{field.name}' has {lengths[field]} rows, but the batch "
                f"has {rows}, so the next request's entry may land in another row."
            )
            method = self._moving_method(op, field)
            picture = self._history.slots_picture(op, self._slots, [])
            self._report("out-of-step", "error", message, field.name, method, picture)
            del self._traits[field]
        return False

    def _judge_rows(self, op: Op, before: Rows, old_slots: dict[str, int]) -> None:
        """Check that each request's row has the request's own value in every field."""
        for field, traits in list(self._traits.items()):
            if traits.deferred and op.kind not in MOVES:
                continue
            for request, slot in self._slots.items():
                expected_row = self._expected_rows.for_field(field).get(request)
                if expected_row is None:
                    continue
                # Only a row that had to change shows that the engine moves this field.
                moved = old_slots.get(request, slot) != slot
                if moved and not expected_row.matches(before[field][slot]):
                    self.judgement.judged += ["moved rows", field.name]
                elif self._driver.layout.rows_stay and op.request not in ("", request):
                    self.judgement.judged.append(field.name)
                if not expected_row.matches(self._rows[field][slot]):
                    self._report_wrong_row(op, field, request, expected_row, before[field])
                    del self._traits[field]
                    break

    def _report_wrong_row(
        self, op: Op, field: Field, request: str, expected_row: ExpectedRow, before: list[Any]
    ) -> None:
        slot, rows = self._slots[request], self._rows[field]
        other = self._expected_rows.find_owner(field, rows[slot], excluding=request)
        description = f"request {other}'s value" if other else "a wrong value"
        message = f"{_after(op)}, request {request} has {description} in '{field.name}'."
        method = self._moving_method(op, field)
        where = f"{method.__name__}()" if method else f"the {op.kind}"
        untouched = all(map(equal, before, rows))
        rule, subject = "wrong-owner", f"{field.name} in {self._engine_action(op)}"
        severity: Severity = "error"
        fix = f"{where} does not move it" if untouched else f"{where} moves it wrongly"
        if op.kind in ENTERS and request == op.request:
            rule, subject = "leftover", field.name
            stale = description if other else "an old value"
            message = f"Request {request} enters a row that still has {stale} in '{field.name}'."
            fix = "clear it in every row that is vacated, or write it for every new request"
        elif op.kind not in MOVES:
            fix = f"{where} writes to another request's row"
        elif untouched and not self._traits[field].admitted:
            rule, severity = "unmoved-field", "warning"
            fix = f"move it in {where}, unless it is rebuilt before every use"
        expected, actual = expected_row.format_difference(rows[slot])
        notes = (Note("expected", expected), Note("got", actual), Note("fix", fix))
        picture = self._history.field_picture(
            field, self._expected_rows, self._traits[field].deferred
        )
        self._report(rule, severity, message, subject, method, picture, notes)

    def _engine_action(self, op: Op) -> str:
        """Name what the engine does for this operation. A reorder, for example, does swaps."""
        by_swapping = op.kind == "condense" and self._driver.layout.condenses_by_swapping
        return "swap" if op.kind == "reorder" or by_swapping else op.kind

    def _moving_method(self, op: Op, field: Field | None) -> Any:
        """Guess which method of the engine moves this field's rows. A finding points to it."""
        if op.kind not in MOVES:
            return None
        holders = self._driver.holders()
        owner = field.owner(holders) if field else next(iter(holders.values()))
        prefixes = ("swap",) if self._engine_action(op) == "swap" else ("condense", "move")
        names = [
            name for prefix in prefixes for name in vars(type(owner)) if name.startswith(prefix)
        ]
        return getattr(type(owner), names[0]) if names else None

    def _report(
        self,
        rule: str,
        severity: Severity,
        message: str,
        subject: str,
        function: Any,
        picture: Picture,
        notes: tuple[Note, ...] = (),
    ) -> None:
        path, line = self._engine_package.locate(function)
        self.judgement.findings.append(
            Finding(
                "batch", rule, severity, message, path, line,
                subject=subject, notes=notes, picture=picture,
            )
        )  # fmt: skip


def _after(op: Op) -> str:
    return f"After the {op.kind}" if op.kind in MOVES else f"After the step '{op.describe()}'"
