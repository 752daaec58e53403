"""Plays a scenario on an engine's batch, and after each step looks at every request's rows."""

from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.model import Finding, Note, Severity
from mtpcheck._internal.results.pictures import Picture
from mtpcheck._internal.scenarios.batch import (
    CAPACITY,
    ENTERS,
    LEAVES,
    MOVES,
    NAMES,
    BatchScenario,
    Machine,
    Op,
)
from mtpcheck._internal.scenarios.capabilities import BatchCapabilities
from mtpcheck._internal.worker.engines.protocol import BatchDriver, UnsupportedError
from mtpcheck._internal.worker.laws.base import Law, Tree
from mtpcheck._internal.worker.laws.batch.effects import Effects
from mtpcheck._internal.worker.laws.batch.fields import Field
from mtpcheck._internal.worker.laws.batch.ledger import Claim, Ledger
from mtpcheck._internal.worker.laws.batch.picture import Film
from mtpcheck._internal.worker.laws.batch.recovery import judge_recovery
from mtpcheck._internal.worker.laws.batch.survey import (
    Rows,
    Survey,
    Traits,
    equal,
    read_all,
    survey,
)


class BatchLaw(Law):
    def __init__(self, driver: BatchDriver, tree: Tree) -> None:
        self._driver, self._tree = driver, tree
        self._survey = cache(self._make_survey)
        self._judged = cache(self._judged_fields)
        self._effects = Effects(self._driver)
        variants, self._coverage = self._survey_variants()
        self.capabilities: BatchCapabilities = replace(driver.capabilities, variants=variants)

    def coverage(self) -> Coverage:
        return self._coverage

    def _make_survey(self, variant: str) -> Survey:
        self._driver.variant = variant
        return survey(self._driver, self._tree)

    def _traits(self, variant: str) -> dict[Field, Traits]:
        """The fields to judge. It also makes this the driver's variant."""
        fields = self._judged(variant)
        self._driver.variant = variant
        return fields

    def _judged_fields(self, variant: str) -> dict[Field, Traits]:
        found, driver = self._survey(variant).traits, self._driver
        driver.variant = variant
        judged = {f: traits for f, traits in found.items() if not self._excuse(f)}
        if (
            driver.layout.rows_stay
        ):  # a mark would change the next step, and no row is cleared on release
            return {f: replace(t, blank=None) for f, t in judged.items() if t.specific}
        return judged

    def _excuse(self, field: Field) -> str | None:
        """The name under which the driver lists a field as scratch."""
        names = self._driver.layout.scratch_fields
        return next((n for n in names if n == field.name or fnmatchcase(field.name, n)), None)

    def _survey_variants(self) -> tuple[tuple[str, ...], Coverage]:
        """Find the fields of every variant, and return the variants for which that worked."""
        recovers = self._driver.capabilities.has_recovery
        usual, fields, variants = self._survey(""), dict(self._traits("")), []
        notes, required = [], self._required() + ["recovery"] * recovers
        for variant in self._driver.capabilities.variants:
            try:
                fields |= self._traits(variant)
                variants.append(variant)
                required += self._required()
            except Exception as error:  # the usual model can still be judged
                if self._driver.capabilities.variants_are_peers:
                    raise
                notes.append(Note("out of reach", f"a {variant} model: {error!r:.200}"))
        notes.append(Note("fields", f"{len(fields)} per-request fields, found by reflection"))
        if usual.rebuilt:
            notes.append(Note("rebuilt", ", ".join(usual.rebuilt)))
        if usual.prefix_sums:
            names = ", ".join(usual.prefix_sums)
            notes.append(Note("not judged", f"{names}: prefix sums, which cannot move as rows"))
        if usual.unclassified:
            names = ", ".join(usual.unclassified)
            notes.append(Note("not judged", f"{names}: they grow with the batch, but not by rows"))
        excused: dict[str, set[str]] = {}
        for variant in ("", *variants):
            found, self._driver.variant = self._survey(variant).traits, variant
            for name in filter(None, map(self._excuse, found)):
                excused.setdefault(self._driver.layout.scratch_fields[name], set()).add(name)
        for why, some in sorted(excused.items()):
            notes.append(Note("not judged", f"{', '.join(sorted(some))}: {why}"))
        if not recovers:
            notes.append(Note("no recovery", "this engine's outputs carry their request ids"))
        return tuple(variants), Coverage(
            required=list(dict.fromkeys(required)),
            expected=[field.name for field in fields],
            notes=notes,
        )

    def _required(self) -> list[str]:
        return ["mapped rows", "reused rows"] if self._driver.layout.rows_stay else ["moved rows"]

    def judge(self, scenario: BatchScenario) -> Judgement:
        if scenario.variant == self._driver.capabilities.usual_variant:
            scenario = replace(scenario, variant="")
        if scenario.variant not in ("", *self._driver.capabilities.variants):
            raise UnsupportedError(f"this engine's adapter has no {scenario.variant} model")
        fields = self._traits(scenario.variant)
        play = _Play(self._driver, self._tree, fields, scenario)
        if self._driver.layout.rows_stay and play.entries and not play.judgement.cut_short:
            self._effects.judge(play.entries, play.reused & play.entries.keys(), play.judgement)
        if not play.crashed_in_batch:
            return play.judgement
        # A mark is a value that the engine never wrote, so a crash counts only without marks.
        own = {field: traits for field, traits in fields.items() if traits.specific}
        return _Play(self._driver, self._tree, own, scenario).judgement


class _Play:
    """One scenario, played from an empty batch."""

    def __init__(
        self, driver: BatchDriver, tree: Tree, traits: dict[Field, Traits], scenario: BatchScenario
    ) -> None:
        self._driver, self._tree = driver, tree
        self._traits = dict(traits)  # a field leaves once it is wrong, as all that follows is too
        self._machine, self._ledger = Machine(scenario.reorder), Ledger()
        self._unsettled: set[str] = set()
        self._slots: dict[str, int] = {}
        self._film = Film()
        self.judgement = Judgement()
        self.crashed_in_batch = False
        #: For each live request, the step that would admit it as it is now.
        self.entries: dict[str, Op] = {}
        self.reused: set[str] = set()  # requests that entered a row which another had left
        self._used: set[int] = set()
        driver.reset(scenario.reorder, CAPACITY)
        self._rows = read_all(driver, self._traits)
        for op in scenario.ops:
            if not self._step(op):
                self.judgement.cut_short = True
                break
        self.judgement.judged = sorted(set(self.judgement.judged))

    def _step(self, op: Op) -> bool:
        if op.kind == "recover":
            if self._driver.capabilities.has_recovery:
                live, found = list(self._machine.live), self.judgement.findings
                earlier = len(found)
                judge_recovery(self._driver, self._tree, op, live, self.judgement)
                found[earlier:] = map(self._film.leading_to, found[earlier:])
            return True
        try:
            self._perform(op)
        except Exception as error:
            self.judgement.findings.append(self._tree.crash("batch", error))
            self.crashed_in_batch = True
            return False
        self._machine.apply(op)
        before, old_slots = self._rows, self._slots
        self._slots = dict(self._driver.slots())
        if not (self._judge_slots(op) and self._judge_lengths(op)):
            return False
        self._rows = read_all(self._driver, self._traits)
        self._follow(op)
        self._record(op, before)
        self._film.record(op, self._slots, self._rows)
        self._judge_rows(op, before, old_slots)
        return True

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

    def _follow(self, op: Op) -> None:
        if op.kind in ENTERS:
            self.entries[op.request] = op
            self.reused |= {op.request} if self._slots[op.request] in self._used else set()
            self._used.add(self._slots[op.request])
        elif op.kind in LEAVES:
            del self.entries[op.request]
        elif op.kind == "advance":
            self.entries[op.request] = replace(self.entries[op.request], phase="decode")

    def _record(self, op: Op, before: Rows) -> None:
        """Enter in the ledger what this step gave to a request."""
        if op.kind in ENTERS:
            self._ledger.forget(op.request)
            self._unsettled.add(op.request)
        for field, traits in self._traits.items():
            rows = self._rows[field]
            if traits.deferred:
                for request in self._unsettled & self._slots.keys() if op.kind in MOVES else ():
                    self._ledger.claim_row(field, request, rows[self._slots[request]])
            elif op.kind in ENTERS and not traits.specific:
                slot, holders = self._slots[op.request], self._driver.holders()
                field.mark(holders, slot, NAMES.index(op.request))
                self._rows[field] = field.read(holders)
                self._ledger.claim_mark(field, op.request, self._rows[field][slot])
            elif op.kind in (*ENTERS, "advance"):
                slot = self._slots[op.request]
                if op.plain and traits.blank is not None:
                    self._ledger.claim_row(field, op.request, traits.blank)
                elif not op.plain or traits.blank is None:
                    self._ledger.claim_change(field, op.request, before[field][slot], rows[slot])
        if op.kind in MOVES:
            self._unsettled.clear()

    def _judge_slots(self, op: Op) -> bool:
        live, slots, slot_map_field = (
            self._machine.live,
            self._slots,
            self._driver.layout.slot_map_field,
        )
        self.judgement.judged.append("slots")
        limit = self._driver.rows() if op.kind in MOVES else None
        taken = list(slots.values())
        for request in live:
            if request not in slots:
                problem = "has no row"
            elif taken.count(slots[request]) > 1:
                problem = "shares its row with another request"
            elif limit is not None and slots[request] >= limit:
                problem = f"is in row {slots[request]}, and the step runs only {limit}"
            else:
                continue
            message = f"After the {op.kind}, request {request} {problem} (by '{slot_map_field}')."
            picture = self._film.of_slots(op, slots, [request])
            self._report("lost-request", "error", message, "slots", self._mover(op, None), picture)
            return False
        if op.kind == "reorder" and self._machine.reorder and not self._driver.layout.rows_stay:
            self.judgement.judged.append("order")
            phases = [live[request] for request in sorted(live, key=slots.__getitem__)]
            if phases != sorted(phases):
                message = (
                    f"After the reorder, a prefill comes before a decode in '{slot_map_field}'."
                )
                pairs = zip(sorted(live, key=slots.__getitem__), sorted(phases), strict=True)
                picture = self._film.of_slots(op, slots, [r for r, due in pairs if live[r] != due])
                self._report("not-split", "error", message, "order", None, picture)
        return True

    def _judge_lengths(self, op: Op) -> bool:
        """Lists that grow together must shrink together, or the next row goes astray."""
        holders, rows = self._driver.holders(), self._driver.rows()
        lengths = {f: f.length(holders) for f, traits in self._traits.items() if traits.grows}
        if op.kind not in MOVES or len(set(lengths.values())) < 2:
            return True
        for field in (field for field, length in lengths.items() if length != rows):
            message = (
                f"After the {op.kind}, '{field.name}' has {lengths[field]} rows and the batch "
                f"{rows}, so the next request's entry may land in another row."
            )
            mover, picture = self._mover(op, field), self._film.of_slots(op, self._slots, [])
            self._report("out-of-step", "error", message, field.name, mover, picture)
        return False

    def _judge_rows(self, op: Op, before: Rows, old_slots: dict[str, int]) -> None:
        for field, traits in list(self._traits.items()):
            if traits.deferred and op.kind not in MOVES:
                continue
            for request, slot in self._slots.items():
                claim = self._ledger.of(field).get(request)
                if claim is None:
                    continue
                # Only a row that had to change shows that the engine moves this field.
                if old_slots.get(request, slot) != slot and not claim.holds(before[field][slot]):
                    self.judgement.judged += ["moved rows", field.name]
                elif self._driver.layout.rows_stay and op.request not in ("", request):
                    self.judgement.judged.append(field.name)
                if not claim.holds(self._rows[field][slot]):
                    self._wrong_row(op, field, request, claim, before[field])
                    del self._traits[field]
                    break

    def _wrong_row(
        self, op: Op, field: Field, request: str, claim: Claim, before: list[Any]
    ) -> None:
        slot, rows = self._slots[request], self._rows[field]
        other = self._ledger.whose(field, rows[slot], but=request)
        has = f"request {other}'s value" if other else "a value that is not its own"
        message = f"After the {op.kind}, request {request} has {has} in '{field.name}'."
        mover = self._mover(op, field)
        where = f"{mover.__name__}()" if mover else f"the {op.kind}"
        untouched = all(map(equal, before, rows))
        rule, subject = "wrong-owner", f"{field.name} in {self._deed(op)}"
        severity: Severity = "error"
        fix = f"{where} does not move it" if untouched else f"{where} moves it wrongly"
        if op.kind in ENTERS and request == op.request:
            rule, subject = "leftover", field.name
            fix = "clear it in every row that is vacated, or write it for every new request"
        elif op.kind not in MOVES:
            fix = f"{where} writes to another request's row"
        elif untouched and not self._traits[field].admitted:
            rule, severity = "unmoved-field", "warning"
            fix = f"move it in {where}, unless it is rebuilt before every use"
        expected, actual = claim.contrast(rows[slot])
        notes = (Note("expected", expected), Note("got", actual), Note("fix", fix))
        picture = self._film.of_field(field, self._ledger, self._traits[field].deferred)
        self._report(rule, severity, message, subject, mover, picture, notes)

    def _deed(self, op: Op) -> str:
        """What the engine does for this step. A reorder is made of swaps."""
        by_swapping = op.kind == "condense" and self._driver.layout.condenses_by_swapping
        return "swap" if op.kind == "reorder" or by_swapping else op.kind

    def _mover(self, op: Op, field: Field | None) -> Any:
        """The engine's method that moves this field's rows. It only places the finding."""
        if op.kind not in MOVES:
            return None
        holders = self._driver.holders()
        owner = field.owner(holders) if field else next(iter(holders.values()))
        verbs = ("swap",) if self._deed(op) == "swap" else ("condense", "move")
        names = [name for verb in verbs for name in vars(type(owner)) if name.startswith(verb)]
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
        path, line = self._tree.place(function)
        self.judgement.findings.append(
            Finding(
                "batch", rule, severity, message, path, line,
                subject=subject, notes=notes, picture=picture,
            )
        )  # fmt: skip
