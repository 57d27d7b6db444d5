"""The check for a quantiser. Its outputs differ from float anyway, so one inner tensor bears witness to the fault."""

from __future__ import annotations

import inspect
import json
import os
from typing import Any, Callable, Iterator

import mxnet as mx
import numpy as np

from partcheck.worker.repro.harness import CASE, report, run, same_form, saved_weights, stop

Model = Any  # A symbol, its arguments and its auxiliary states.
LEVELS = {"int8": 127.5, "uint8": 255.5, "int32": 2.0**31 - 1}  # The codes that a range's peak is worth.


def stored(prefix: str) -> dict[str, Any]:
    return {key[len(prefix) :]: array for key, array in np.load("passes.npz").items() if key.startswith(prefix)}


def quantiser() -> Callable[..., Model]:
    """Returns a function from the float model to the quantised one."""
    quantization: Any = getattr(mx.contrib, "quantization", None)
    function = getattr(quantization, "quantize_model_onednn", None) or getattr(quantization, "quantize_model", None)
    if not function or set(CASE.quantise) - set(inspect.signature(function).parameters):
        stop("no backend", f"MXNet {mx.__version__} cannot quantise with {CASE.quantise}")
    batch = [mx.nd.array(array, dtype=array.dtype) for array in map(stored("calibration:").__getitem__, CASE.data)]
    described = [mx.io.DataDesc(n, a.shape, a.dtype, "N" * (len(a) == len(batch[0]))) for n, a in zip(CASE.data, batch)]

    class Batches(mx.io.DataIter):  # type: ignore[misc]
        provide_data, provide_label = described, ()

        def __iter__(self) -> Iterator[Any]:
            return iter([mx.io.DataBatch(batch)])

    def in_steps(symbol: Any, *weights: Any) -> Model:
        quantization.stats = True  # Entropy calibration demands scipy under this name, and never uses it.
        fused, batches = symbol.get_backend_symbol("MKLDNN_QUANTIZE"), Batches(len(batch[0]))
        symbol, arguments, aux = function(fused, *weights, CASE.data, (), calib_data=batches, **CASE.quantise)
        return symbol.get_backend_symbol("MKLDNN_QUANTIZE"), arguments, aux

    def at_once(*model: Any) -> Model:
        loader = mx.gluon.data.DataLoader([0], 1, batchify_fn=lambda _: batch)
        return function(*model, CASE.data, calib_data=loader, **CASE.quantise)

    return in_steps if function is quantization.quantize_model else at_once


def float_model() -> Model:
    symbol, weights = mx.sym.load("model-symbol.json"), saved_weights(mx)
    aux = {name: weights.pop(name) for name in symbol.list_auxiliary_states()}
    return symbol, weights, aux


def outputs_of(symbol: Any, arguments: Any, aux: Any) -> list[list[Any]]:
    device = getattr(mx, CASE.device)()
    arrays = {name: array.copyto(device) for name, array in {**arguments, **aux}.items()}
    executor, results = None, []
    for number in range(CASE.passes):
        new = stored(f"{number}:")
        for name, value in new.items():
            if name not in arrays or arrays[name].shape != value.shape:
                arrays[name], executor = mx.nd.zeros(value.shape, device, value.dtype), None
            mx.nd.array(value, dtype=value.dtype).copyto(arrays[name])
        given = [{n: arrays[n] for n in names} for names in (symbol.list_arguments(), symbol.list_auxiliary_states())]
        executor = executor or (getattr(symbol, "bind", None) or symbol._bind)(device, given[0], None, "null", given[1])
        results.append([output.asnumpy() for output in executor.forward(is_train=False)])
        for name in new if "inputs" in CASE.symptoms else ():
            if not np.array_equal(arrays[name].asnumpy(), new[name]):
                report("inputs", f"input {name} was overwritten")
    return results


def nodes_of(symbol: Any) -> Any:
    return json.loads(symbol.tojson())["nodes"]


def read(model: Model, *addresses: Any) -> Any:
    """Returns the real numbers of a tensor: by its node's name, the number of earlier namesakes, and its output."""
    symbol, inner = model[0], list(model[0].get_internals())
    fused = {
        node["name"]: node["subgraphs"][0]["nodes"][-1]["name"] for node in nodes_of(symbol) if node.get("subgraphs")
    }
    for name, namesakes, output in addresses:
        named = [each for each in inner if name in (each.name, fused.get(each.name))]
        found = [n for n, each in enumerate(named) if json.loads(each.tojson())["heads"][0][1] == output]
        if len(found) > namesakes:
            own = named[found[namesakes] :][:3]  # Codes are followed by the ends of their range.
            codes, *ends = outputs_of(mx.sym.Group(own + list(symbol)), *model[1:])[CASE.in_pass][: len(own)]
            is_coded = codes.dtype.name in LEVELS and [each.size for each in ends] == [1, 1]
            return codes * (np.abs(ends).max() / LEVELS[codes.dtype.name] if is_coded else 1.0)
    return stop("no tensor", f"the graph no longer has {CASE.original[0]}")


def judge(got: Any, exact: Any) -> None:
    """Rounding moves each element a little, and in no one direction. The fault moves them as it did before."""
    name, seen, sound = CASE.original[0], stored("seen")[""].astype(float), stored("sound")[""].astype(float)
    if got.shape != seen.shape:
        stop("shape", f"{name} has {got.shape}, and needs {seen.shape}")
    lost, was_wrong = np.isfinite(sound) & ~np.isfinite(seen), np.isfinite(seen - sound) & (seen != sound)
    fault = (seen - sound)[was_wrong]
    error, sound_error, size = (np.linalg.norm(each.ravel()) for each in (got - exact, sound - exact, exact))
    if np.dot((got - sound)[was_wrong], fault) / np.dot(fault, fault) > 0.5 or not np.isfinite(got[lost]).all():
        worst = np.where(lost, np.inf, np.where(was_wrong, np.abs(seen - sound), 0)).argmax()
        report("tensor", f"{name} holds {got.flat[worst]:.5g}, and should hold {sound.flat[worst]:.5g}")
    elif not error <= max(2 * sound_error, 0.1 * size):  # Without VNNI, sound kernels may keep as little as 20 dB.
        report("another fault", f"{name} is far from the float model's, but not as it was")


def check() -> None:
    np.seterr(all="ignore")
    os.environ.update(MXNET_SUBGRAPH_BACKEND="NONE", MXNET_SUBGRAPH_VERBOSE="0")
    expected, quantise = outputs_of(*float_model()), quantiser()
    exact = CASE.original and read(float_model(), CASE.original)
    report("started")
    symbol, arguments, aux = quantise(*float_model())
    if not any("quantized_" in node["op"] or "quantized" in node.get("attrs", {}) for node in nodes_of(symbol)):
        stop("not quantised", "the quantiser took no operator")
    unfilled = set(symbol.list_inputs()) - {*arguments, *aux, *float_model()[0].list_inputs()}
    if unfilled:
        stop("input names", f"no values for {sorted(unfilled)}")
    if CASE.scenario == "reload":
        symbol = (getattr(mx.sym, "load_json", None) or mx.sym.fromjson)(symbol.tojson())
    if CASE.original:
        prefixed = (f"quantized_{CASE.original[0]}", *CASE.original[1:])
        judge(read((symbol, arguments, aux), CASE.quantised, prefixed, CASE.original), exact)
    for outputs, references in zip(outputs_of(symbol, arguments, aux), expected):
        if len(outputs) != len(references):
            stop("output count", f"got {len(outputs)}, and expected {len(references)}")
        for number, (got, reference) in enumerate(zip(outputs, references)):
            is_alike = same_form(f"output {number}", got, reference)
            if is_alike and CASE.stated and not np.isclose(got, reference, CASE.stated[0], CASE.stated[1], True).all():
                report("outputs", f"output {number} is off by {np.abs(got - reference).max():.5g}")


if __name__ == "__main__":
    run(check, mx)
