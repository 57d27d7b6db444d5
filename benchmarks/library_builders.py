"""Writes the symbols for library_models.py, each with the options that its owner would give.

python benchmarks/library_builders.py FOLDER NAME ...
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np


class Built(NamedTuple):
    symbol: Any
    options: dict[str, Any]
    #: The plain script's arguments.
    plain: str


def traced(block: Any, *inputs: Any) -> Any:
    def flat(result: Any) -> list[Any]:
        return [leaf for each in result for leaf in flat(each)] if isinstance(result, list | tuple) else [result]

    return mx.sym.Group(flat(block(*(mx.sym.var(each) if isinstance(each, str) else each for each in inputs))))


def bert() -> Built:
    import gluonnlp

    encoder = gluonnlp.model.BERTEncoder(num_layers=2, units=32, hidden_size=64, max_length=128, num_heads=4)
    sizes = {"vocab_size": 100, "token_type_vocab_size": 2, "units": 32, "embed_size": 32}
    block = gluonnlp.model.BERTModel(encoder, **sizes, use_decoder=False, use_classifier=False)
    shapes = {"words": (2, 12), "types": (2, 12), "lengths": (2,)}
    return Built(
        traced(block, *shapes), {"shape": shapes}, "--length batch=7 length=29 --whole words=99 types=1 lengths=29"
    )


def transformer() -> Built:
    import gluonnlp

    block = gluonnlp.model.TransformerEncoder(num_layers=2, units=32, hidden_size=64, max_length=128, num_heads=4)
    shapes = {"data": (2, 12, 32), "lengths": (2,)}
    symbol = traced(block, "data", None, "lengths")
    return Built(symbol, {"shape": shapes}, "--length batch=7 length=29 --whole lengths=29")


def awd_lstm() -> Built:
    import gluonnlp

    block = gluonnlp.model.AWDRNN("lstm", 100, 16, 24, 2, True, 0.1, 0.1, 0.1, 0.1, 0.1)
    block.initialize()
    block(mx.nd.ones((6, 2)))
    states = [[mx.sym.var(f"{kind}{layer}") for kind in ("hidden", "cell")] for layer in range(2)]
    shapes = {f"{kind}{n}": (1, 2, width) for n, width in enumerate((24, 16)) for kind in ("hidden", "cell")}
    options = {"shape": {"words": (6, 2), **shapes}}
    return Built(traced(block, "words", states), options, "--length batch=7 length=29 --whole words=99")


def text_cnn() -> Built:
    import gluonnlp

    block = mx.gluon.nn.HybridSequential()
    block.add(mx.gluon.nn.Embedding(100, 15), gluonnlp.model.ConvolutionalEncoder(15, (8, 8), (2, 3), output_size=4))
    return Built(traced(block, "words"), {"shape": {"words": (9, 2)}}, "--length batch=7 length=29 --whole words=99")


def forecaster(estimator: Any, plain: str = "") -> Built:
    """Traces the prediction network on a batch from the estimator's own transformation."""
    from gluonts.dataset.common import ListDataset
    from gluonts.dataset.loader import InferenceDataLoader
    from gluonts.mx import Trainer
    from gluonts.mx.batchify import batchify

    random = np.random.RandomState(0)
    series = ListDataset([{"start": "2020-01-01", "target": 5 + random.rand(400)} for _ in range(2)], freq="D")
    estimator.trainer = Trainer(epochs=1, num_batches_per_epoch=1, hybridize=False)
    predictor = estimator.train(series)
    loader = InferenceDataLoader(series, transform=predictor.input_transform, batch_size=2, stack_fn=batchify)
    batch, block = next(iter(loader)), predictor.prediction_net
    arrays = {name: batch[name] for name in predictor.input_names}
    block(*arrays.values())
    symbol = traced(block, *arrays)
    data = {name: array.asnumpy() for name, array in arrays.items() if name in symbol.list_inputs()}
    whole = " ".join(f"{name}=1" for name in data if "observed" in name or "_cat" in name or "is_pad" in name)
    return Built(symbol, {"input": data}, f"--length batch=7 {plain} --whole {whole}")


def deepar() -> Built:
    from gluonts.mx import DeepAREstimator

    estimator = DeepAREstimator("D", 2, context_length=4, num_cells=8, lags_seq=[1, 2, 7], num_parallel_samples=50)
    return forecaster(estimator, "length=11 length2=11 length3=2 length4=11 --draws 2000")


def tft() -> Built:
    from gluonts.mx import TemporalFusionTransformerEstimator

    return forecaster(TemporalFusionTransformerEstimator("D", 3, context_length=6, hidden_dim=8, num_heads=2))


def mq_cnn() -> Built:
    from gluonts.mx import MQCNNEstimator

    return forecaster(
        MQCNNEstimator("D", 3, context_length=12, channels_seq=[6, 6, 6], decoder_mlp_dim_seq=[8]), "length=29"
    )


def vision(name: str, side: int, **options: Any) -> Callable[[], Built]:
    def build() -> Built:
        import gluoncv

        block = gluoncv.model_zoo.get_model(name, pretrained_base=False, **options)
        return Built(
            traced(block, "data"), {"shape": {"data": (1, 3, side, side)}}, "--length batch=3 height=288 width=352"
        )

    return build


BUILDERS = {
    **{each.__name__.replace("_", "-"): each for each in (bert, transformer, awd_lstm, text_cnn, deepar, tft, mq_cnn)},
    "ssd": vision("ssd_300_mobilenet0.25_voc", 192),
    "yolo": vision("yolo3_mobilenet0.25_voc", 96),
    "fcn": vision("fcn_resnet50_ade", 48, crop_size=48, aux=False),
    "pose": vision("simple_pose_resnet18_v1b", 64),
}


def main(folder: Path, names: list[str]) -> None:
    for name in names:
        built = BUILDERS[name]()
        built.symbol.save(str(folder / f"{name}-symbol.json"))
        arrays = built.options.get("input", {})
        for key, array in arrays.items():
            np.save(path := folder / f"{name}-{key}.npy", array)
            arrays[key] = str(path)
        (folder / f"{name}.plan").write_text(json.dumps({"options": built.options, "plain": built.plain}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
