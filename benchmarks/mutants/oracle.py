"""Brute force in plain MXNet: does a variant compute something else than the original? Nothing of partcheck is used.

Both run unfused, so whatever was not changed gives the same bits. An input *shows* a difference if an output moves by
over 1e-4 of its largest magnitude, and over 30 times as far as it does when each weight is off by some 16 ulps. The
second condition leaves out inputs on which NMS or argmax is near a tie. A variant differs if two inputs show it.
Where the original itself is not finite, nothing is compared.

The first input has the stated size. There a variant must run, and give the original's shapes and dtypes. At another
size, other shapes are a difference, and an error is none. Sizes that the original refuses are left out.

Importing this sets MXNet's environment and silences stderr, so do it in a process of its own.
"""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

# One thread, and so one cache of kernels, which forked children inherit.
os.environ |= {"MXNET_ENGINE_TYPE": "NaiveEngine", "OMP_NUM_THREADS": "1"}
os.environ |= {"MXNET_SUBGRAPH_BACKEND": "NONE"}

import mxnet as mx
import numpy as np

Arrays = Mapping[str, Any]
_LEAST_GAP, _TIMES_NOISE, _LEAST_INPUTS = 1e-4, 30, 2
_NUDGE, _NUDGED_RUNS = 2e-6, 3
_ALLCLOSE_INPUTS, _LIMIT_S = 2, 60
# MXNet logs each bind and each crash.
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


class Answer(NamedTuple):
    #: "equal" is bit for bit, and so is "specialised", but for sizes at which it raises. "close" is short of "differs".
    truth: Literal["differs", "close", "equal", "specialised", "rejected"]
    #: What `allclose` says on the first two inputs.
    allclose: bool = False
    #: The numbers of the inputs that showed the difference.
    shown_by: tuple[int, ...] = ()


class Network:
    def __init__(self, symbol: str, weights: Arrays) -> None:
        self._symbol = mx.sym.load_json(symbol)
        self._weights = {name: mx.nd.array(array, dtype=array.dtype) for name, array in weights.items()}
        self._executors: dict[object, Any] = {}

    def bound(self, data: Arrays) -> Any:
        if (shapes := tuple(array.shape for array in data.values())) not in self._executors:
            arrays = self._weights | {name: mx.nd.zeros(array.shape) for name, array in data.items()}
            self._executors[shapes] = self._symbol.bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null")
        return self._executors[shapes]

    def __call__(self, data: Arrays) -> list[Any]:
        executor = self.bound(data)
        outputs = executor.forward(**{name: array for name, array in data.items() if name in executor.arg_dict})
        return [output.asnumpy() for output in outputs]


class Oracle:
    def __init__(self, symbol: str, weights: Arrays, inputs: Sequence[Arrays]) -> None:
        self._weights, self._inputs = dict(weights), inputs
        original, random = Network(symbol, weights), np.random.default_rng(0)
        self._expected = {0: original(inputs[0])}
        for number, data in enumerate(inputs[1:], 1):
            with contextlib.suppress(mx.MXNetError):
                self._expected[number] = original(data)
        perturbed = [Network(symbol, _nudged(weights, random)) for _ in range(_NUDGED_RUNS)]
        self._limits = {
            number: np.maximum(
                [_LEAST_GAP * np.abs(output[np.isfinite(output)]).max(initial=0) for output in expected],
                _TIMES_NOISE * np.max([_gaps(network(inputs[number]), expected) for network in perturbed], axis=0),
            )
            for number, expected in self._expected.items()
        }

    def ask(self, symbol: str, changed_weights: Arrays) -> Answer:
        return _in_child(lambda: self._answer(Network(symbol, {**self._weights, **changed_weights})))

    def _answer(self, variant: Network) -> Answer:
        """Stops as soon as it knows, so most of what `allclose` catches costs one bind and two passes."""
        shown_by, allclose, moved, raised = [], True, False, False
        for number, expected in self._expected.items():
            is_stated = _forms(self._inputs[number].values()) == _forms(self._inputs[0].values())
            try:
                outputs = variant(self._inputs[number])
            except mx.MXNetError:
                if is_stated:
                    return Answer("rejected")
                raised = True
                continue
            if _forms(outputs) != _forms(expected):
                return Answer("rejected") if is_stated else Answer("differs", allclose, (number,))
            allclose &= number >= _ALLCLOSE_INPUTS or _allclose(outputs, expected)
            gaps = _gaps(outputs, expected)
            moved |= bool(gaps.any())
            shown_by += [number] * bool((gaps > self._limits[number]).any())
            if len(shown_by) == _LEAST_INPUTS:
                return Answer("differs", allclose, tuple(shown_by))
        return Answer("close" if moved else "specialised" if raised else "equal", allclose, tuple(shown_by))


def fused_allclose(symbol: str, weights: Arrays, inputs: Sequence[Arrays]) -> Answer:
    def answer() -> Answer:
        expected = list(map(Network(symbol, weights), inputs))
        os.environ["MXNET_SUBGRAPH_BACKEND"] = "MKLDNN"
        return Answer("close", all(map(_allclose, map(Network(symbol, weights), inputs), expected)))

    return _in_child(answer)


def _in_child(work: Callable[[], Answer]) -> Answer:
    """A variant may raise, crash, hang or spoil memory."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def child() -> None:
        signal.alarm(_LIMIT_S)
        try:
            theirs.send(work())
        finally:
            os._exit(0)

    process = context.Process(target=child)
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        return Answer("rejected")
    finally:
        process.join()


def _nudged(weights: Arrays, random: np.random.Generator) -> Arrays:
    return {name: (w * random.normal(1, _NUDGE, w.shape)).astype(w.dtype) for name, w in weights.items()}


def _forms(arrays: Iterable[Any]) -> list[object]:
    return [(array.shape, array.dtype) for array in arrays]


def _gaps(outputs: Sequence[Any], expected: Sequence[Any]) -> Any:
    gaps = [np.abs(ours.astype("float64") - theirs)[np.isfinite(theirs)] for ours, theirs in zip(outputs, expected)]
    return np.array([np.where(np.isnan(gap), np.inf, gap).max(initial=0) for gap in gaps])


def _allclose(outputs: Sequence[Any], expected: Sequence[Any]) -> bool:
    return all(np.allclose(a, b, rtol=1e-3, atol=1e-5, equal_nan=True) for a, b in zip(outputs, expected))
