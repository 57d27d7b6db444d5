"""The candidate gives the reference's outputs, auxiliary states and gradients in a training step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from partcheck.diagnostics.gradients import check_training, missing_gradients, training_doubts
from partcheck.diagnostics.interface import is_allowed
from partcheck.engine.checks.base import Check, covering
from partcheck.engine.control import is_same_error
from partcheck.engine.result import STOPPED, Result, Skip
from partcheck.engine.scenarios import DEFAULT, GRADIENTS, Scenario
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError, counted, listing, suggest
from partcheck.formats.array_file import read_arrays
from partcheck.ir import kinks, operators, sparsity, surgery
from partcheck.ir.blob import CSR, Blob
from partcheck.ir.counterparts import in_output_order, translated
from partcheck.ir.graph import Tensor
from partcheck.ir.roles import Role
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics import draws
from partcheck.numerics.judgement import Judgement, Status
from partcheck.protocol.facts import Quantity, Trained, TrainingJudged
from partcheck.protocol.jobs import Backward, BindSpec, JudgeTraining
from partcheck.results.finding import Finding
from partcheck.runtime.process import Outcome

_WAYS = {"add": "grad_req add", "null": "grad_req null", "again": "a second step", "frozen": "frozen weights"}


class Gradients(Check):
    name = scenario = GRADIENTS

    def obstacle(self, trial: Trial) -> Skip | None:
        # They would only repeat a wrong forward pass, unless that came of a fusion that training leaves out.
        has_wrong_passes = any(finding.scenario == DEFAULT for finding in trial.result.findings)
        return super().obstacle(trial) or (STOPPED if has_wrong_passes and not trial.candidate.setup.fusion else None)

    def chosen(self, able: list[Trial]) -> list[Trial]:
        return covering(able)

    def discharge(self, trial: Trial) -> Result:
        with trial.reference.session.spool() as spool:
            return Training(trial, spool).judge()


class Training:
    def __init__(self, trial: Trial, spool: str) -> None:
        reference, scope = trial.reference, trial.scope.allowing(trial.correspondence.partition)
        self._reference, self._candidate, self._spool = reference, trial.candidate, spool
        self._has_own_graph = trial.correspondence.has_own_graph
        self._allowed, self._requests = scope.allowed_changes, scope.grad_requests
        for name in self._requests.keys() - {"", *reference.model.uses}:
            raise PartcheckError(f"--grad-req: there is no input {name!r}. {suggest(name, reference.model.uses)}")
        self._plain = reference.side.plain()
        self._pass = reference.default_scenario.passes[0]
        self._output_gradients = _output_gradients(reference.feeds, scope.output_grad)

    def judge(self) -> Result:
        graph, judged = self._reference.graph, Result()
        outcome = self.backward(self._candidate)
        if outcome.failure:
            judged = self._reference.control.account_for(self._candidate, outcome.failure, self.backward)
        if outcome.value and judged.control_failure:
            judged.remarks.append(f"Not checked, as the reference fails there too: {judged.control_failure}")
            judged.control_failure = None
        if outcome.value is None:
            return judged
        if self._candidate.setup.backend and not outcome.value.partitioned:
            unapplied = "does not apply the backend when gradients are asked for"
            judged.remarks.append(f"Route {self._candidate.setup.route} {unapplied}.")
            judged.skip = Skip(f"the route {unapplied}", is_moot=True)

        found = self._without_shared_quirks(self._compare(outcome.value), judged)
        steady = _without_dropout(self._reference.model).graph
        differs = any(judgement.status is not Status.ROUNDING for judgement in found.judgements.values())
        if differs and any(operators.is_random(node, training=True) for node in steady.nodes):
            judged.doubts.append("The model draws random numbers, so its gradients cannot be compared.")
            return judged
        judged.findings += [*check_training(graph, found), *self._missing(outcome.value)]
        judged.doubts += training_doubts(found.judgements)
        judged.doubts += self._unmatched(found)
        if not found.alive:
            judged.doubts.append("Every gradient of the reference is zero, which proves nothing.")
        if found.flips and not judged.findings:
            judged.remarks.append(
                f"The gradients agree once {counted(len(found.flips), 'ReLU')} whose input is within rounding of zero "
                f"is taken on its other side: {listing(found.flips, 3)}."
            )
        if steady != graph:
            judged.remarks.append("Dropout was turned off for the gradients. --scenario train checks it.")
        return judged

    def _without_shared_quirks(self, found: TrainingJudged, judged: Result) -> TrainingJudged:
        """Drops the gradients that the control gets wrong alike.

        Each way of asking for gradients is judged against a first step with grad_req write. Some operators break that
        with or without a backend, and another build or model may have mended it.
        """

        def quirks(of: Mapping[Quantity, Judgement]) -> list[Quantity]:
            return [q for q, each in of.items() if q.request not in ("", "write") and each.status is Status.WRONG]

        theirs, control = found.judgements, self._reference.control
        trained = (
            control.outcome(self._candidate, self.backward).value if quirks(theirs) or self._has_own_graph else None
        )
        ours = self._judge_on(self._plain, trained, self._reference.model).judgements if trained else {}
        own = quirks(ours)
        # A flipped ReLU changes the size of the error that both make.
        shared = {q for q in quirks(theirs) if q in own and (found.flips or is_same_error(ours[q], theirs[q]))}
        for request in dict.fromkeys(quantity.request for quantity in own):
            names = listing(quantity.name for quantity in own if quantity.request == request)
            text = f"The reference itself mishandles {_WAYS[request]} for {names}, so that proves nothing."
            (judged.doubts if self._requests else judged.remarks).append(text)
        return found._replace(judgements={q: each for q, each in found.judgements.items() if q not in shared})

    def backward(self, side: Side) -> Outcome[Trained]:
        target, feeds = _without_dropout(side.model), side.own_step(self._pass.step).feeds
        runs, seed = _runs(side.model, self._requests), side.model.inputs.seed
        return side.train(Backward(target, side.setup, feeds, self._output_gradients, runs, seed, self._spool))

    def _compare(self, theirs: Trained) -> TrainingJudged:
        ours, candidate = self._reference.model, self._candidate
        found = self._judge_on(self._plain, theirs, candidate.model)
        statuses = {judgement.status for judgement in found.judgements.values()}
        if statuses == {Status.ROUNDING}:
            return found
        if len(kinks.find_gates(candidate.model.graph)) > len(kinks.find_gates(ours.graph)):
            return self._judged_from_the_other_side(found, theirs)
        # Another formula may put a ReLU's input just beside 0 where the reference has exactly 0.
        if Status.UNDECIDED in statuses or (self._has_own_graph and kinks.find_gates(ours.graph)):
            return self._judge_on(self._plain, theirs, candidate.model, self._tensors())
        return found

    def _judged_from_the_other_side(self, found: TrainingJudged, theirs: Trained) -> TrainingJudged:
        """Only a side whose ReLUs are nodes can flip them. If that is the candidate, it does the judging."""
        own = None if self._candidate.setup.backend else self.backward(self._plain).value
        model = self._candidate.model
        if own is None:
            return found
        swapped = self._judge_on(self._candidate, own, self._reference.model)
        statuses = {judgement.status for judgement in swapped.judgements.values()}
        if statuses != {Status.ROUNDING}:
            status = Status.WRONG if Status.WRONG in statuses else Status.UNDECIDED
            off = {q: j._replace(status=status) for q, j in found.judgements.items() if j.status is not Status.ROUNDING}
            return found._replace(judgements=found.judgements | off)
        # That settles grad_req write. The other requests must agree with it.
        return self._judge_on(self._candidate, theirs, model)._replace(flips=swapped.flips)

    def _judge_on(
        self, side: Side, theirs: Trained, source: PreparedModel, tensors: Mapping[Tensor, Blob] | None = None
    ) -> TrainingJudged:
        model = side.model
        results = {Quantity("output", str(position)): blob for position, blob in enumerate(theirs.outputs)}
        results |= {Quantity("aux", name): blob for name, blob in theirs.aux.items()}
        for request, gradients in theirs.gradients.items():
            renamed = translated(gradients, source.graph, model.graph)
            results |= {Quantity("gradient", name, request): blob for name, blob in renamed.items()}
        specs = model.signature.inputs
        job = JudgeTraining(
            _without_dropout(model),
            side.own_step(self._pass.step).feeds,
            self._output_gradients,
            _differentiable(model),
            {
                q: b
                for q, b in results.items()
                if q.kind == "output" or (q.name in specs and b.spec.shape == specs[q.name].shape)
            },
            tensors or {},
            self._reference.tolerance,
            self._spool,
        )
        problem = f"{model.source.label} cannot be differentiated on {model.framework.name}"
        return model.framework.runtime.require(job, problem, "Drop --grad.", "reference", model.is_large)

    def _tensors(self) -> dict[Tensor, Blob]:
        """The candidate's tensors in a training pass, which show which of very many ReLUs it flipped."""
        training = Scenario("train", [self._pass._replace(step=self._pass.step._replace(training=True))])
        passes = self._candidate.plain().run(training, self._spool, tapped=True).value or []
        return {tensor: taps[0].blob for each in passes for tensor, taps in each.taps.items() if taps[0].blob}

    def _unmatched(self, found: TrainingJudged) -> list[str]:
        ours = self._reference.model
        compared = {quantity.name for quantity in found.judgements if quantity.kind == "gradient"}
        unmatched = [
            name
            for name in _differentiable(ours)
            if name not in compared and name not in ours.data
            if self._has_own_graph and not is_allowed(name, self._allowed)
        ]
        doubt = (
            f"The gradients of {listing(unmatched)} were not compared: the candidate has no weight of that name and "
            "shape. Give both models the same names, or excuse these with --allow-interface-change."
        )
        return [doubt] if unmatched else []

    def _missing(self, theirs: Trained) -> list[Finding]:
        model = self._candidate.model
        allowed = self._allowed
        names = tuple(
            n for n in _differentiable(model) if n not in theirs.gradients["write"] and not is_allowed(n, allowed)
        )
        return [missing_gradients(names)] if names else []


def _without_dropout(model: PreparedModel) -> BindSpec:
    """Returns the graph with dropout off. Two sides need not draw the same masks, even from one seed."""
    changed = {place: operators.without_dropout(node) for place, node in model.graph.operators()}
    return replace(model.target, graph=surgery.with_nodes(model.graph, changed))


def _differentiable(model: PreparedModel) -> list[str]:
    specs = model.signature.inputs
    indices = sparsity.sparse_lookup_sources(model.graph).intersection(model.data)
    return [
        name
        for name, use in model.uses.items()
        if name not in model.aux
        and name not in indices
        and model.target.sparse.get(name) != CSR  # It has no gradient.
        and specs[name].held.dtype.startswith("float")
        and use.role not in (Role.LABEL, Role.INDEX, Role.LENGTH)
    ]


def _runs(model: PreparedModel, asked: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The grad_req of each input in each run."""
    names = _differentiable(model)
    runs = {"write": dict.fromkeys(names, "write")}
    if asked:
        chosen = {name: asked.get(name, asked.get("", "write")) for name in names}
        runs["add" if "add" in chosen.values() else "null"] = {n: each for n, each in chosen.items() if each != "null"}
    else:
        learning = [name for name in names if model.uses[name].role is not Role.WEIGHT]
        runs |= {"add": dict.fromkeys(names, "add"), "null": dict.fromkeys(names[1::2], "write")}
        runs["frozen"] = dict.fromkeys(learning, "write")
    return {label: each for label, each in runs.items() if label == "write" or (each and each != runs["write"])}


def _output_gradients(feeds: Feeds, path: str | None) -> list[Blob]:
    model = feeds.model
    graph, tensors = model.graph, model.signature.tensors
    if not set(graph.heads) <= tensors.keys():
        raise PartcheckError(f"{model.source.label}: the shape of an output depends on the data. Drop --grad.")
    specs = [tensors[head] for head in graph.heads]
    if not path:
        random = draws.generator(model.inputs.seed, "output gradients")
        return [feeds.keep(random.standard_normal(spec.shape).astype(spec.held.dtype)) for spec in specs]
    given = in_output_order(graph, model.output_names, read_arrays(Path(path)))
    if [blob.spec.shape for blob in given] != [spec.shape for spec in specs]:
        raise PartcheckError(
            f"{path} holds the shapes {[blob.spec.shape for blob in given]}. "
            f"Save one array for each output, with the shapes {[spec.shape for spec in specs]}."
        )
    return [Blob.of(blob.load().astype(spec.held.dtype)) for blob, spec in zip(given, specs)]
