"""Rewrites an old model so that a newer release computes what it did, and writes it only once that is proved."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec

from partcheck.commands.compare import compare_sides, comparison_report
from partcheck.commands.setups import open_framework
from partcheck.engine.candidate import Kinship
from partcheck.engine.schedule import TrialSet
from partcheck.errors import PartcheckError, listing
from partcheck.formats.checkpoint import Model, checkpoint_paths, epochs_beside, params_beside, save_checkpoint
from partcheck.formats.text import shell_word
from partcheck.ir.graph import Graph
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
    source = open_model(session, name, options.params)
    _require_free(prefix, source)
    model = PreparedModel(old, source, options.inputs)
    migration = migrate_graph(model.graph, model.signature.tensors, old.build.version, new.build.version)
    migrated = Model(name, migration.graph)
    # Rewritten nodes keep their names, so every tensor is proved, and not only the outputs.
    tried = compare_sides(
        Feeds(model), new, migrated, Kinship.SAME_MODEL, msgspec.structs.replace(options, edges=False)
    )
    _add_unrepairable(tried, migration.unrepairable)
    report = comparison_report(tried, new, migrated, options, ("compare", name))
    target = msgspec.structs.replace(options, reference_mxnet=None)
    report.command = (
        f"{target.command('migrate', name, output=prefix)} --from {shell_word(options.reference_mxnet or '')}"
    )
    report.findings = [msgspec.structs.replace(finding, command=report.command) for finding in report.findings]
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


def _add_unrepairable(tried: TrialSet, unrepairable: Mapping[int, Change]) -> None:
    graph, results = tried.reference.graph, [tried.shared, *(trial.result for trial in tried.trials)]
    reported = {place for result in results for finding in result.findings for place in finding.places}
    for place, change in unrepairable.items():
        if change.depends_on_values:
            tried.shared.remarks.append(
                f"Only some data would show this at {graph.nodes[place].name}. {change.summary}"
            )
        elif place not in reported:
            tried.shared.findings.append(_unrepairable(graph, place, change))


def _unrepairable(graph: Graph, place: int, change: Change) -> Finding:
    return Finding(
        kind="values",
        nodes=graph.names([place]),
        places=(place,),
        message=f"No built-in operator can restore the old behaviour of {graph.nodes[place].name}. {change.summary}",
        cause=causes.CHANGED_MEANING,
    )
