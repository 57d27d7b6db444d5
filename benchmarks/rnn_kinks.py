"""A fused ReLU RNN against its unrolled cells, over many seeds: python benchmarks/rnn_kinks.py [SEEDS]

Rounding now and then flips a ReLU, which must raise no alarm. A blocked recurrent gradient must always raise one.
"""

import sys
from collections import Counter

import numpy as np
from rnn_graphs import Rnn

from partcheck.commands.pairing import candidate_subject
from partcheck.engine.candidate import Candidate
from partcheck.engine.gradients import Training
from partcheck.engine.reference import Reference
from partcheck.formats.checkpoint import Model
from partcheck.ir.counterparts import translated
from partcheck.models.prepared import Subject
from partcheck.options import Options
from partcheck.protocol.jobs import Setup
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session

RNN = Rnn("rnn_relu", layers=3, steps=5, batch=32, states=512)
OPTIONS = Options(shape={"data": (5, 32, 32)}, grad=True)


def one_seed(side: Framework, seed: int) -> list[str]:
    subject = Subject(side, Model("unrolled", RNN.unrolled()), seed)
    reference = Reference(subject)
    fused, blocked = (
        Candidate.standing_in_for(subject, candidate_subject(side, Model("other", graph), subject), Setup())
        for graph in (RNN.fused(), RNN.unrolled(blocked=(seed % RNN.layers, 1 + seed % (RNN.steps - 1))))
    )
    with side.runtime.session.spool() as spool:
        training = Training(reference, fused, spool)
        judged, broken = training.judge(), Training(reference, blocked, spool).judge()
        ours, theirs = (training.backward(each).value for each in (Candidate(subject, Setup()), fused))
        assert ours and theirs
        gradients = translated(theirs.gradients["write"], fused.subject.graph, subject.graph)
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
        side = Framework(session, OPTIONS)
        counts = Counter(
            event for events in session.map(lambda seed: one_seed(side, seed), range(seeds)) for event in events
        )
    for event in dict.fromkeys(key.rpartition(": ")[0] for key in counts):
        print(f"{event}: {counts[f'{event}: yes']} of {seeds}")
