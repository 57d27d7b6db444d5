"""Rewrites an old model so that a newer release computes what it did, and writes it only once that is proved."""

from __future__ import annotations

import shlex
from pathlib import Path

import msgspec

from partcheck.commands.compare import compare_sides
from partcheck.errors import PartcheckError, listing
from partcheck.formats import files
from partcheck.formats.checkpoint import Model, checkpoint_paths, epochs_beside, save_checkpoint, source_files
from partcheck.ir.graph import Graph
from partcheck.models.prepared import Subject
from partcheck.models.zoo import open_model
from partcheck.options import CompareOptions
from partcheck.releases.changes import Change, migrate_graph
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Report
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session


def migrate(session: Session, name: str, prefix: str, options: CompareOptions) -> Report:
    old, new = Framework(session, options.of_side("reference")), Framework(session, options.of_side("candidate"))
    model = open_model(session, name, options.params)
    _require_free(prefix, model, options)
    subject = Subject(old, model)
    migration = migrate_graph(subject.graph, subject.target.signature.tensors, old.build.version, new.build.version)
    # Rewritten nodes keep their names, so every tensor is proved, and not only the outputs.
    report = compare_sides(subject, new, Model(name, migration.graph), options, ("compare", name), outputs_decide=False)
    target = msgspec.structs.replace(options, reference_mxnet=None)
    report.command = (
        f"{target.command('migrate', name, output=prefix)} --from {shlex.quote(options.reference_mxnet or '')}"
    )
    reported = {place for finding in report.findings for place in finding.places}
    for place, change in migration.unrepairable.items():
        if change.depends_on_values:
            report.remarks.append(
                f"Only some data would show this at {subject.graph.nodes[place].name}. {change.summary}"
            )
        elif place not in reported:
            report.findings.append(_unrepairable(subject.graph, place, change))
    report.findings = [msgspec.structs.replace(finding, command=report.command) for finding in report.findings]
    for place, change in migration.rewritten.items():
        limit = " It now holds for this input size only." if change.fixes_shape else ""
        report.remarks.append(f"Rewrote {subject.graph.nodes[place].name}. {change.summary}{limit}")
    if report.concluded().verdict != "equivalent":
        report.remarks.append("Nothing was written.")
        return report
    weights = {key: blob for key, blob in model.weights.items() if key in subject.uses}
    written = save_checkpoint(prefix, migration.graph, weights, subject.aux)
    unchanged = "" if migration.rewritten else "No node needed rewriting. "
    report.remarks.append(f"{unchanged}Wrote {listing(map(str, written))}.")
    return report


def _require_free(prefix: str, model: Model, options: CompareOptions) -> None:
    symbol, params = checkpoint_paths(prefix)
    for path in (symbol, params):
        files.require_writable(path, keep=[*source_files(model), *map(Path, options.input.values())])
    for path in epochs_beside(symbol) if symbol.parent.is_dir() else ():
        if path != params or not model.weights:
            raise PartcheckError(f"{path} would be taken for the migrated model's weights. Choose another -o.")


def _unrepairable(graph: Graph, place: int, change: Change) -> Finding:
    return Finding(
        kind="values",
        route="bind",
        nodes=graph.names([place]),
        places=(place,),
        message=f"Stock operators cannot restore {graph.nodes[place].name}. {change.summary}",
        cause=causes.CHANGED_MEANING,
    )
