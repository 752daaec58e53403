"""Sets the `batch` law up for each variant of an engine's batch, and judges scenarios on it."""

from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

from mtpcheck._internal.results.judgement import Count, Coverage, Judgement
from mtpcheck._internal.results.kernel_faults import is_fatal
from mtpcheck._internal.results.model import Note
from mtpcheck._internal.scenarios.batch import BatchScenario
from mtpcheck._internal.scenarios.capabilities import BatchCapabilities
from mtpcheck._internal.worker.debugger.journal import JOURNAL
from mtpcheck._internal.worker.engines.protocol import BatchDriver, UnsupportedError
from mtpcheck._internal.worker.laws.base import Law
from mtpcheck._internal.worker.laws.batch.classify import (
    FieldInventory,
    FieldTraits,
    classify_fields,
)
from mtpcheck._internal.worker.laws.batch.fields import Field
from mtpcheck._internal.worker.laws.batch.next_step import NextStepChecker
from mtpcheck._internal.worker.laws.batch.scenario_run import ScenarioRun
from mtpcheck._internal.worker.laws.engine_package import EnginePackage


class BatchLaw(Law):
    def __init__(self, driver: BatchDriver, engine_package: EnginePackage) -> None:
        self._driver, self._engine_package = driver, engine_package
        self._inventory = cache(self._classify_variant)
        self._cached_fields = cache(self._fields_to_judge)
        self._next_step = NextStepChecker(self._driver)
        variants, self._coverage = self._inspect_variants()
        self.capabilities: BatchCapabilities = replace(driver.capabilities, variants=variants)

    def coverage(self) -> Coverage:
        return self._coverage

    def _classify_variant(self, variant: str) -> FieldInventory:
        self._driver.variant = variant
        return classify_fields(self._driver, self._engine_package)

    def _select_variant(self, variant: str) -> dict[Field, FieldTraits]:
        """Switch the driver to this variant, and return the fields to judge in it."""
        fields = self._cached_fields(variant)
        self._driver.variant = variant
        return fields

    def _fields_to_judge(self, variant: str) -> dict[Field, FieldTraits]:
        found, driver = self._inventory(variant).traits, self._driver
        driver.variant = variant
        judged = {
            field: traits for field, traits in found.items() if not self._scratch_pattern(field)
        }
        if driver.layout.rows_stay:
            # A marker would change the next step, and such an engine clears no row on release.
            return {
                field: replace(traits, blank=None)
                for field, traits in judged.items()
                if traits.varies_by_request
            }
        return judged

    def _scratch_pattern(self, field: Field) -> str | None:
        """Return the driver's name or pattern for a scratch field, or None for any other field."""
        for pattern in self._driver.layout.scratch_fields:
            if pattern == field.name or fnmatchcase(field.name, pattern):
                return pattern
        return None

    def _inspect_variants(self) -> tuple[tuple[str, ...], Coverage]:
        """Find the fields of every variant, and return the variants for which that worked."""
        capabilities = self._driver.capabilities
        usual, fields, variants = self._inventory(""), dict(self._select_variant("")), []
        notes, required = [], self._required()
        if capabilities.has_recovery:
            required.append("recovery")
        for variant in capabilities.variants:
            try:
                fields |= self._select_variant(variant)
                variants.append(variant)
                required += self._required()
            except Exception as error:  # The usual model can still be judged.
                if capabilities.variants_are_peers:
                    raise
                notes.append(Note("out of reach", f"a {variant} model: {error!r:.200}"))
                if self._engine_package.raised(error):  # That may be a bug, so it allows no pass.
                    required.append(f"a {variant} model")
        notes.append(Note("fields", f"{len(fields)} per-request fields, found by reflection"))
        if usual.rebuilt:
            notes.append(Note("rebuilt", ", ".join(usual.rebuilt)))
        if usual.prefix_sums:
            names = ", ".join(usual.prefix_sums)
            notes.append(Note("not judged", f"{names}: prefix sums, which cannot move as rows"))
        if usual.unclassified:
            names = ", ".join(usual.unclassified)
            notes.append(Note("not judged", f"{names}: they grow with the batch, but not by rows"))
        notes += self._scratch_notes(["", *variants])
        for name, reason in self._driver.outputs_not_judged.items():
            notes.append(Note("not judged", f"the sampler's {name}: {reason}"))
        if not capabilities.has_recovery:
            notes.append(Note("no recovery", "this engine's outputs carry their request ids"))
        return tuple(variants), Coverage(
            required=list(dict.fromkeys(required)),
            expected=[field.name for field in fields],
            notes=notes,
            counted=["fields"],
        )

    def _scratch_notes(self, variants: list[str]) -> list[Note]:
        """List the scratch fields of these variants, with one note for each reason."""
        by_reason: dict[str, set[str]] = {}
        for variant in variants:
            found = self._inventory(variant).traits
            self._driver.variant = variant
            for name in filter(None, map(self._scratch_pattern, found)):
                by_reason.setdefault(self._driver.layout.scratch_fields[name], set()).add(name)
        return [
            Note("not judged", f"{', '.join(sorted(names))}: {reason}")
            for reason, names in sorted(by_reason.items())
        ]

    def _required(self) -> list[str]:
        return ["mapped rows", "reused rows"] if self._driver.layout.rows_stay else ["moved rows"]

    def judge(self, scenario: BatchScenario) -> Judgement:
        if scenario.variant == self._driver.capabilities.usual_variant:
            scenario = replace(scenario, variant="")
        if scenario.variant not in ("", *self._driver.capabilities.variants):
            raise UnsupportedError(f"this engine's adapter has no {scenario.variant} model")
        fields = self._select_variant(scenario.variant)
        run = ScenarioRun(self._driver, self._engine_package, fields, scenario)
        judgement, count = run.judgement, Count(len(fields))
        if self._driver.layout.rows_stay and run.entries and not judgement.cut_short:
            title = "run the next step, and compare it with each request's step alone"
            with (
                JOURNAL.step(len(scenario.steps()) + 1, title, judgement),
                self._engine_package.reporting_crash("batch", judgement),
            ):
                self._next_step.judge(run.entries, run.reused & run.entries.keys(), judgement)
        if run.crashed_in_batch:
            # A marker is a value that the engine never wrote, and may itself have caused the crash.
            # So play the scenario again with only the fields that need no markers.
            unmarked = {
                field: traits for field, traits in fields.items() if traits.varies_by_request
            }
            before_crash = [finding for finding in judgement.findings if not is_fatal(finding)]
            judgement = ScenarioRun(
                self._driver, self._engine_package, unmarked, scenario
            ).judgement
            judgement.findings += before_crash
            count = Count(len(unmarked))
            count.skip("as the law's markers crash the engine", len(fields) - len(unmarked))
        if not any(finding.severity == "error" for finding in judgement.findings):
            judgement.add_count("fields", count)
        judgement.drop_repeated_findings()
        return judgement
