"""An import-linter contract that allows only the imports listed in pyproject.toml."""

from importlinter import Contract, ContractCheck, fields, output

BASE = {"system", "contract", "config"}


class ImportTable(Contract):
    """Each row is `package: what it may import`. A package with no row may import nothing."""

    rows = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        allowed = {}
        for row in self.rows:
            package, _, names = row.partition(":")
            allowed[package] = set(names.split()) | (BASE if "base" in names.split() else set())
        breaches = []
        for importer in sorted(graph.modules):
            ours = _package(importer, allowed)
            may = allowed.get(ours, set()) | {ours, "_version", "_lazy"}
            for imported in sorted(graph.find_modules_directly_imported_by(importer)):
                if "everything" not in may and _package(imported, allowed) not in may:
                    breaches.append(f"{importer} may not import {imported}")
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach)


def _package(module, rows):
    """A subpackage counts on its own if it has a row."""
    parts = module.split(".")[1:]
    subpackage = ".".join(parts[:2])
    return subpackage if subpackage in rows else "".join(parts[:1]) or "root"
