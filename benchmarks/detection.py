"""Plants single faults in real models, and counts what partcheck and `allclose` on the outputs make of them.

python benchmarks/detection.py                       four detectors with synthesised weights
python benchmarks/detection.py --trained PICTURE     a trained ResNet-18 on a photograph
"""

import argparse
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
from planting import Planted, Planter
from trained import trained_resnet

from partcheck.commands.assemble import reference_for
from partcheck.commands.setups import open_framework
from partcheck.engine.correspondence import Relation
from partcheck.engine.driver import check_pairs
from partcheck.engine.result import Result
from partcheck.engine.scope import INTERFACE, VALUES, Scope
from partcheck.engine.trial import Trial
from partcheck.formats.checkpoint import Model
from partcheck.ir.blob import Array
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.models.zoo import open_model
from partcheck.options import Options
from partcheck.protocol.jobs import Setup
from partcheck.render.text import table
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session
from partcheck.sides.mxnet import MXNetSide

DETECTORS = (
    "ssd_512_mobilenet1.0_voc",
    "yolo3_mobilenet0.25_voc",
    "center_net_resnet18_v1b_voc",
    "ssd_512_resnet18_v1_voc",
)
FUSED = Setup("bind", "MKLDNN")
CORRECT = "correct"
Tally = Counter[tuple[str, str]]


class Bench:
    """One model with one seed."""

    def __init__(self, framework: Framework, model: Model, inputs: Inputs) -> None:
        self.feeds = Feeds(PreparedModel(framework, model, inputs))
        self._reference = reference_for(self.feeds, Options())
        with framework.runtime.session.spool() as spool:
            plain = MXNetSide(self.feeds, Setup()).run(self._reference.default_scenario, spool, tapped=False).value
            self._expected: list[Array] = [s.blob.load().copy() for each in plain or [] for s in each.outputs if s.blob]

    def correct_run(self) -> dict[str, bool]:
        judged = self._judge(MXNetSide(self.feeds, FUSED)).result
        for problem in [*(finding.message for finding in judged.findings), *judged.doubts]:
            print(f"false alarm in {self.feeds.model.source.label}: {problem}", flush=True)
        return {"runs": True, "caught": bool(judged.findings or judged.doubts), "allclose": self._differs(judged)}

    def faulty_run(self, kind: str, planted: Planted) -> dict[str, bool]:
        original = self.feeds.model
        model = replace(original.source, graph=planted.graph, weights={**self.feeds.weights, **planted.weights})
        feeds = Feeds(PreparedModel(original.framework, model, original.inputs))
        trial = self._judge(MXNetSide(feeds, FUSED).against(self.feeds, Relation.TENSORS))
        judged = trial.result
        named = {place for finding in judged.findings for place in finding.places}
        located = set(planted.places) <= named <= self._regions_of(trial, planted)
        if not located:
            print(f"not located: {kind} at {original.graph.names(planted.places)}, named {original.graph.names(named)}")
        return {"runs": True, "caught": bool(judged.findings), "located": located, "allclose": self._differs(judged)}

    def _judge(self, candidate: MXNetSide) -> Trial:
        return check_pairs(self._reference, [candidate], Scope(only=(INTERFACE, VALUES))).trials[0]

    def _differs(self, judged: Result) -> bool:
        outputs = [blob.load() for each in judged.outputs for blob in each]
        return not all(np.allclose(a, b, rtol=1e-3, atol=1e-5) for a, b in zip(outputs, self._expected, strict=True))

    def _regions_of(self, trial: Trial, planted: Planted) -> set[int]:
        """The planted nodes, and whatever the backend fused with them."""
        partition = trial.correspondence.partition
        assert partition and trial.correspondence.tensors
        places = {ours.node: theirs.node for ours, theirs in trial.correspondence.tensors.items()}
        regions = [{places[node] for node in region.nodes if node in places} for region in partition.regions]
        return set(planted.places).union(*(region for region in regions if region & set(planted.places)))


def measure(framework: Framework, model: Model, inputs: Inputs, faults: int, correct: int, tally: Tally) -> None:
    session, bench = framework.runtime.session, Bench(framework, model, inputs)
    kinds = Planter(bench.feeds, Random(model.label)).kinds()
    # Few models have a slope, so those that do take everyone's share.
    counts = {kind: faults * (3 if kind == "wrong slope" else 1) for kind in kinds}
    planted = [(kind, fault) for kind, plant in kinds.items() for _ in range(counts[kind]) if (fault := plant())]
    results = session.map(lambda pair: (pair[0], bench.faulty_run(*pair)), planted)
    results += session.map(
        lambda seed: (CORRECT, Bench(framework, model, replace(inputs, seed=seed)).correct_run()), range(correct)
    )
    tally.update((kind, key) for kind, result in results for key, happened in result.items() if happened)
    print(f"done: {model.label}", flush=True)


def print_tally(tally: Tally) -> None:
    keys = ("runs", "caught", "located", "allclose")
    rows = [[kind, *(tally[kind, key] for key in keys)] for kind, key in tally if key == "runs" and kind != CORRECT]
    total = ["all", *(sum(column) for column in list(zip(*rows))[1:])]
    print("\n".join(table([["fault", "planted", "partcheck caught", "located", "allclose caught"], *rows, total])))
    print(
        f"false alarms in {tally[CORRECT, 'runs']} correct runs: "
        f"partcheck {tally[CORRECT, 'caught']}, allclose {tally[CORRECT, 'allclose']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=DETECTORS)
    parser.add_argument("--trained", metavar="PICTURE")
    parser.add_argument("--size", type=int, default=128, help="the side of the picture")
    parser.add_argument("--faults", type=int, default=10, help="of each kind in each model")
    parser.add_argument("--correct", type=int, default=50, help="correct runs of each model, each with a new seed")
    arguments = parser.parse_args()
    picture = {"data": arguments.trained} if arguments.trained else {}
    tally: Tally = Counter()
    with Session() as session:
        framework = open_framework(session, Options())
        inputs = Inputs({"data": (1, 3, arguments.size, arguments.size)}, files=picture)
        models = (
            [trained_resnet(session)] if picture else [open_model(session, f"gluoncv:{n}") for n in arguments.models]
        )
        for model in models:
            measure(framework, model, inputs, arguments.faults, arguments.correct, tally)
    print_tally(tally)


if __name__ == "__main__":
    main()
