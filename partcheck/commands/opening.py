"""Opens the models of a command, and adapts them as its options say."""

from __future__ import annotations

from partcheck.formats.checkpoint import Model
from partcheck.models import adapting
from partcheck.models.zoo import open_model
from partcheck.options import Options
from partcheck.runtime.session import Session


def open_adapted(session: Session, name: Model | str, options: Options) -> Model:
    """A model that is open already stays as it is."""
    if isinstance(name, Model):
        return name
    return _adapted(adapting.cut_at(open_model(session, name, options.params), options.outputs), options)


def open_second(session: Session, name: Model | str, options: Options, first: Model) -> Model:
    """Opens a candidate, which a converter may have cut already. It is widened to float32 only if the first was."""
    if isinstance(name, Model):
        return name
    model = open_model(session, name, options.params)
    is_cut = adapting.tensors_by_name(model.graph).keys().isdisjoint(options.outputs)
    return _adapted(model if is_cut else adapting.cut_at(model, options.outputs), options, first.is_widened)


def _adapted(model: Model, options: Options, may_widen: bool = True) -> Model:
    model = adapting.with_plain_labels(model, {*options.shape, *options.input})
    return (
        adapting.in_float32(model) if may_widen and options.device == "cpu" and adapting.needs_a_gpu(model) else model
    )
