"""A kind of contract for import-linter, whose own kinds can only name what is forbidden."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class OnlyPackages(Contract):
    """The source modules import no other project than the standard library and those allowed.

    Each entry of `allowed` reads "MODULE -> PACKAGE ...", and also holds for all below that module.
    """

    source_modules = fields.ListField(subfield=fields.StringField())
    allowed = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        rules = [entry.split(" -> ") for entry in self.allowed]
        violations = []
        for source in self.source_modules:
            for module in sorted({source} | graph.find_matching_modules(f"{source}.**")):
                permitted = {*sys.stdlib_module_names, module.partition(".")[0]}
                for parent, packages in rules:
                    if f"{module}.".startswith(f"{parent}."):
                        permitted.update(packages.split())
                for imported in sorted(graph.find_modules_directly_imported_by(module)):
                    if imported.partition(".")[0] not in permitted:
                        violations.append(f"{module} -> {imported}")
        return ContractCheck(kept=not violations, metadata={"violations": violations})

    def render_broken_contract(self, check):
        for violation in check.metadata["violations"]:
            output.print_error(violation, bold=False)
