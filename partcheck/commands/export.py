"""Writes a GluonCV model with calibrated weights."""

from __future__ import annotations

from pathlib import Path

from partcheck.formats import files
from partcheck.formats.checkpoint import checkpoint_paths, save_checkpoint
from partcheck.models.prepared import Subject
from partcheck.models.zoo import ZOO_PREFIX, open_model
from partcheck.options import Options
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session


def export_model(session: Session, name: str, prefix: str, options: Options) -> list[Path]:
    for path in checkpoint_paths(prefix):
        files.require_writable(path)
    side = Framework(session, options)
    subject = Subject(side, open_model(session, ZOO_PREFIX + name.removeprefix(ZOO_PREFIX)))
    return save_checkpoint(prefix, subject.graph, subject.weights, subject.aux)
