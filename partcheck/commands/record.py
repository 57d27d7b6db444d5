"""Saves a model's inputs and results, to compare against when this build is gone."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from partcheck.commands.assemble import reference_for
from partcheck.commands.opening import open_adapted
from partcheck.commands.setups import open_framework, shipped_setups
from partcheck.engine.scenarios import DEFAULT, Scenario
from partcheck.errors import PartcheckError
from partcheck.formats.recording import Recording, write_recording
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.runtime.session import Session
from partcheck.sides.mxnet import MXNetSide

_INSTEAD = "record a model that is quantised already"


def record(session: Session, name: str, output: Path, options: Options) -> tuple[Recording, list[str]]:
    """Returns what was written, and remarks."""
    if options.quantize:
        raise PartcheckError(f"record does not quantise. Drop --quantize, or {_INSTEAD}.")
    framework, model = open_framework(session, options), open_adapted(session, name, options)
    feeds = Feeds(PreparedModel(framework, model, options.inputs))
    labelled, remarks = shipped_setups(feeds.model, options)
    candidate = MXNetSide(feeds, replace(labelled[0][1], quantise=None))
    if options.quantises:
        remarks.append(f"This is the float graph as {options.backend} fuses it. For integer results, {_INSTEAD}.")
    scenario = Scenario(DEFAULT, reference_for(feeds, options).default_scenario.passes[:1])
    runs = session.map(lambda tapped: candidate.run(scenario, str(session.new_path()), tapped), [False, True])
    if failure := runs[0].failure or runs[1].failure:
        raise PartcheckError(
            f"{name} does not run on MXNet {framework.build.version}: {failure}. Nothing was recorded."
        )
    (free,), (tapped,) = (run.value or [] for run in runs)
    recording = Recording(
        framework.build.version,
        feeds.model.graph,
        feeds.passes[0],
        feeds.weights,
        free.output_blobs,
        {tensor: taps[0].blob for tensor, taps in tapped.taps.items() if taps[0].blob},
    )
    write_recording(output, recording)
    return recording, [*model.remarks, *remarks]
