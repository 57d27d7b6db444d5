"""Saves a model's inputs and results, to compare against when this build is gone."""

from __future__ import annotations

from pathlib import Path

from partcheck.commands.shipped import setups
from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import DEFAULT, Scenario
from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.formats.checkpoint import source_files
from partcheck.formats.recording import Recording, write_recording
from partcheck.models.prepared import Subject
from partcheck.models.zoo import open_model
from partcheck.options import Options
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session


def record(session: Session, name: str, output: Path, options: Options) -> tuple[Recording, list[str]]:
    """Returns what was written, and remarks."""
    side, model = Framework(session, options), open_model(session, name, options.params)
    files.require_writable(output, keep=[*source_files(model), *map(Path, options.input.values())])
    subject = Subject(side, model)
    labelled, remarks = setups(subject, options)
    candidate = Candidate(subject, labelled[0][1])
    scenario = Scenario(DEFAULT, Reference(subject).default_scenario.passes[:1])
    runs = session.map(lambda tapped: candidate.run(scenario, str(session.new_path()), tapped), [False, True])
    if failure := runs[0].failure or runs[1].failure:
        raise PartcheckError(f"{name} does not run on MXNet {side.build.version}: {failure}. Nothing was recorded.")
    (free,), (tapped,) = (run.value or [] for run in runs)
    recording = Recording(
        side.build.version,
        subject.graph,
        subject.passes[0],
        subject.weights,
        [seen.blob for seen in free.outputs if seen.blob],
        {tensor: taps[0].blob for tensor, taps in tapped.taps.items() if taps[0].blob},
    )
    write_recording(output, recording)
    return recording, [*model.remarks, *remarks]
