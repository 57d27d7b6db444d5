"""timm's trained ResNet-18, as weights for GluonCV's resnet18_v1b."""

import os
import re
from dataclasses import replace

from partcheck.formats.checkpoint import Model
from partcheck.ir.blob import Blob
from partcheck.models.zoo import open_model
from partcheck.privacy import NO_TELEMETRY
from partcheck.runtime.session import Session

REPOSITORY = "timm/resnet18.a1_in1k"
_GLUON_NAME = re.compile(r"resnetv1b_(?:(layers|down)(\d)_)?(conv|batchnorm|dense)(\d)_(\w+)")


def trained_resnet(session: Session) -> Model:
    os.environ.update(NO_TELEMETRY)
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    tensors = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    model = open_model(session, "gluoncv:resnet18_v1b")
    weights = {name: Blob.of(tensors[_timm_name(name)]) for name in model.graph.input_names() if name != "data"}
    return replace(model, label="resnet18_v1b, trained", weights=weights, params_file=REPOSITORY)


def _timm_name(name: str) -> str:
    match = _GLUON_NAME.fullmatch(name)
    assert match, name
    part, stage, layer, number, role = match.groups()
    block, position = divmod(int(number), 2)
    short = {"conv": "conv", "batchnorm": "bn", "dense": "fc"}[layer]
    module = {
        None: "fc" if layer == "dense" else f"{short}1",
        "layers": f"layer{stage}.{block}.{short}{position + 1}",
        "down": f"layer{stage}.0.downsample.{int(layer == 'batchnorm')}",
    }[part]
    return f"{module}.{ {'gamma': 'weight', 'beta': 'bias'}.get(role, role) }"
