"""Rewrites an old model so that a newer release computes what it did, and writes it only once that is proved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from partcheck.commands.assemble import check_model
from partcheck.commands.reporting import report_of
from partcheck.commands.setups import open_framework
from partcheck.engine.correspondence import Relation
from partcheck.engine.ledger import Ledger
from partcheck.engine.result import Result
from partcheck.errors import PartcheckError, listing
from partcheck.formats.checkpoint import Model, checkpoint_paths, epochs_beside, params_beside, save_checkpoint
from partcheck.formats.text import shell_word
from partcheck.ir.graph import Graph
from partcheck.models.adapting import cut_at
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.models.zoo import open_model
from partcheck.options import CompareOptions
from partcheck.releases.changes import Change, migrate_graph
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Report
from partcheck.runtime.session import Session


def migrate(session: Session, name: str, prefix: str, options: CompareOptions) -> Report:
    old, new = (open_framework(session, options.of_side(side)) for side in ("reference", "candidate"))
    source = cut_at(open_model(session, name, options.params), options.outputs)
    _require_free(prefix, source)
    model = PreparedModel(old, source, options.inputs)
    migration = migrate_graph(model.graph, model.signature.tensors, old.build.version, new.build.version)
    migrated = Model(name, migration.graph)
    # Rewritten nodes keep their names, so every tensor is proved, and not only the outputs.
    scope = replace(options.scope, edges=False, investigates=True)
    checked = check_model(Feeds(model), new, migrated, Relation.TENSORS, options, scope)
    _add_unrepairable(checked.ledger, migration.unrepairable)
    report = report_of(checked, options, ("compare", name))
    report.checks = [each for each in report.checks if each.required]  # It has no option for the others.
    target = options.but(reference_mxnet=None)
    report.command = (
        f"{target.command('migrate', name, output=prefix)} --from {shell_word(options.reference_mxnet or '')}"
    )
    report.findings = [finding.but(command=report.command) for finding in report.findings]
    for place, change in migration.rewritten.items():
        limit = " It now holds for this input size only." if change.fixes_shape else ""
        report.remarks.append(f"Rewrote {model.graph.nodes[place].name}. {change.summary}{limit}")
    if report.verdict != "equivalent":
        report.remarks.append("Nothing was written.")
        return report
    weights = {key: blob for key, blob in source.weights.items() if key in model.uses}
    written = save_checkpoint(prefix, migration.graph, weights, model.aux)
    unchanged = "" if migration.rewritten else "No node needed rewriting. "
    report.remarks.append(f"{unchanged}Wrote {listing(map(str, written))}.")
    return report


def _require_free(prefix: str, model: Model) -> None:
    symbol, params = checkpoint_paths(prefix)
    for path in params_beside(symbol) if symbol.parent.is_dir() else ():
        if not model.weights or (path != params and path in epochs_beside(symbol)):
            raise PartcheckError(f"{path} would be taken for the migrated model's weights. Choose another -o.")


def _add_unrepairable(ledger: Ledger, unrepairable: Mapping[int, Change]) -> None:
    graph, reported = ledger.reference.graph, {place for finding in ledger.findings for place in finding.places}
    for place, change in unrepairable.items():
        if change.depends_on_values:
            ledger.remarks.append(f"Only some data would show this at {graph.nodes[place].name}. {change.summary}")
        elif place not in reported:
            ledger.enter("migration", Result([_unrepairable(graph, place, change)]))


def _unrepairable(graph: Graph, place: int, change: Change) -> Finding:
    return Finding(
        kind="values",
        nodes=graph.names([place]),
        places=(place,),
        message=f"No built-in operator can restore the old behaviour of {graph.nodes[place].name}. {change.summary}",
        cause=causes.CHANGED_MEANING,
    )
