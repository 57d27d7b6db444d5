"""Writes a GluonCV model with calibrated weights."""

from __future__ import annotations

from pathlib import Path

from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import save_checkpoint
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.models.zoo import ZOO_PREFIX, open_model
from partcheck.options import Options
from partcheck.runtime.session import Session


def export_model(session: Session, name: str, prefix: str, options: Options) -> list[Path]:
    framework = open_framework(session, options)
    model = PreparedModel(framework, open_model(session, ZOO_PREFIX + name.removeprefix(ZOO_PREFIX)), options.inputs)
    feeds = Feeds(model)
    return save_checkpoint(prefix, model.graph, feeds.weights, model.aux)
