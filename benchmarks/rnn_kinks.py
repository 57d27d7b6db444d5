"""A fused ReLU RNN against its unrolled cells, over many seeds: python benchmarks/rnn_kinks.py [SEEDS]

Rounding now and then flips a ReLU, which must raise no alarm. A blocked recurrent gradient must always raise one.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from rnn_graphs import Rnn

from partcheck.commands.assemble import reference_for
from partcheck.commands.pairing import candidate_feeds
from partcheck.commands.setups import open_framework
from partcheck.engine.checks.gradients import Training
from partcheck.engine.correspondence import Relation
from partcheck.engine.driver import check_pairs
from partcheck.engine.trial import Trial
from partcheck.formats.checkpoint import Model
from partcheck.ir.counterparts import translated
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.protocol.jobs import Setup
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session
from partcheck.sides.mxnet import MXNetSide

RNN = Rnn("rnn_relu", layers=3, steps=5, batch=32, states=512)
OPTIONS = Options(shape={"data": (5, 32, 32)}, grad=True)


def one_seed(framework: Framework, seed: int) -> list[str]:
    inputs = replace(OPTIONS.inputs, seed=seed)
    feeds = Feeds(PreparedModel(framework, Model("unrolled", RNN.unrolled()), inputs))
    reference = reference_for(feeds, OPTIONS)
    fused, blocked = (
        MXNetSide(candidate_feeds(framework, Model("other", graph), feeds, inputs), Setup()).against(
            feeds, Relation.TENSORS
        )
        for graph in (RNN.fused(), RNN.unrolled(blocked=(seed % RNN.layers, 1 + seed % (RNN.steps - 1))))
    )
    with framework.runtime.session.spool() as spool:
        training = Training(Trial(reference, fused, OPTIONS.scope, check_pairs), spool)
        judged, broken = (
            training.judge(),
            Training(Trial(reference, blocked, OPTIONS.scope, check_pairs), spool).judge(),
        )
        ours, theirs = (training.backward(each).value for each in (MXNetSide(feeds, Setup()), fused))
        assert ours and theirs
        gradients = translated(theirs.gradients["write"], fused.model.graph, reference.graph)
        close = [np.allclose(gradients[n].load(), b.load(), 1e-2, 1e-4) for n, b in ours.gradients["write"].items()]
    events = {
        "false alarms, partcheck": judged.findings or judged.doubts,
        "false alarms, allclose(rtol=1e-2, atol=1e-4)": not all(close),
        "passed by flipping a ReLU": any("other side" in remark for remark in judged.remarks),
        "blocked gradient caught": any(finding.kind == "gradients" for finding in broken.findings),
    }
    return [f"{event}: {'yes' if happened else 'no'}" for event, happened in events.items()]


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    with Session() as session:
        framework = open_framework(session, OPTIONS)
        counts = Counter(
            event for events in session.map(lambda seed: one_seed(framework, seed), range(seeds)) for event in events
        )
    for event in dict.fromkeys(key.rpartition(": ")[0] for key in counts):
        print(f"{event}: {counts[f'{event}: yes']} of {seeds}")
