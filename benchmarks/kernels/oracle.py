"""Labels a build of the backend by brute force in plain MXNet. It uses nothing of partcheck's.

Each subject, a model with a storage type, gets the first label that fits:

caught   On one N(0, 1) input of the ordinary shape, the build crashes, hangs, or fails `allclose` against MXNet.
subtle   In another pass it crashes or hangs, or an output is off by more than both FLOOR of its largest magnitude
         and MARGIN times the noise. The noise is the unmutated backend's error, or what a nudge of the inputs does
         to MXNet's result, whichever is more. An output counts only if all three of those results are finite.
between  Some bit differs from the unmutated backend's.
equal    Every output of every pass has the unmutated backend's bits. Signs of zero and kinds of NaN do not count.

A build that is equal on every subject is compiled again with guards on its arrays. It then also runs wider models,
and models that output every inner tensor. If it crashes there or a bit differs, it is `between`: the subjects hide the
change, but a check of their pieces may rightly see it.
"""

import ctypes
import os
import pickle
import resource
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kernels.models import EVERY_LENGTH, SUBJECTS, Shape, Subject, tagger

Array = NDArray[np.float32]
Arrays = dict[str, Array]
Message = TypeVar("Message")

#: As (rtol, atol).
ALLCLOSE = {"float32": (1e-3, 1e-5), "float16": (1e-2, 1e-3)}
#: Ten times the accuracy that is declared for sigmoid and tanh, and fifty units in float16's last place.
FLOOR = {"float32": 1e-3, "float16": 5e-2}
NUDGE = {"float32": 1e-6, "float16": 1e-3}
MARGIN = 10
#: As (scale, offset) of normal data.
VALUES = [(1, 0), (10, 0), (100, 0), (1e4, 0), (0.1, 0), (1, 5), (1, -5), (1, 300), (1, -300), (0, 0)]
EXTREME_VALUES = [(1e-3, 0), (1e-8, 0), (1e-30, 0), (3, 0), (30, 0), (1e3, 0), (1e6, 0), (1e12, 0), (1e30, 0)]
#: A pass takes milliseconds. This is processor time, so that a busy machine makes no hang.
PASS_SECONDS = 0.5


@dataclass(frozen=True)
class Pass:
    name: str
    #: The shape of the data, and a number that tells executors of one shape apart.
    executor: tuple[Shape, int]
    #: What to write into that executor first.
    changes: Arrays


@dataclass(frozen=True)
class Expected:
    reference: list[Array]
    original: list[Array]
    limits: list[float]


def import_mxnet() -> Any:
    """Imports MXNet without threads, so that it can be forked, and with only its plain kernels."""
    os.environ["MXNET_MKLDNN_ENABLED"] = "0"
    os.environ.update(MXNET_ENGINE_TYPE="NaiveEngine", MXNET_SUBGRAPH_BACKEND="NONE", OMP_NUM_THREADS="1")
    import mxnet

    return mxnet


def draw_weight(rng: np.random.Generator, name: str, shape: Shape) -> Array:
    if name.endswith(("gamma", "var")):
        return rng.uniform(0.5, 1.5, shape).astype(np.float32)
    spread = np.prod(shape[1:]) ** -0.5 if name.endswith("weight") else 0.3
    return rng.normal(0, spread, shape).astype(np.float32)


def passes(symbol: Any, shapes: tuple[Shape, ...], seed: int, brief: bool) -> Iterator[Pass]:
    """Yields the passes in the order in which they run. The first is the ordinary one."""
    rng = np.random.default_rng(seed)
    arguments, _, states = symbol.infer_shape(data=shapes[0])
    sizes = dict(zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + states))
    del sizes["data"]

    def weights() -> Arrays:
        return {name: draw_weight(rng, name, shape) for name, shape in sizes.items()}

    def data(shape: Shape, scale: float = 1, offset: float = 0) -> Arrays:
        return {"data": rng.normal(offset, scale, shape).astype(np.float32)}

    usual, first = weights(), (shapes[0], 0)
    for index, shape in enumerate(shapes):
        values = VALUES + EXTREME_VALUES if index < 2 else VALUES[: 3 if np.prod(shape) > 1000 else None]
        for count, (scale, offset) in enumerate(values):
            changes = data(shape, scale, offset) | ({} if count else usual)
            yield Pass(f"shape {shape}, scale {scale:g}, offset {offset:g}", (shape, 0), changes)
    if brief:
        return
    yield Pass("a second executor", (shapes[0], 1), data(shapes[0]) | weights())
    yield Pass("the first executor after a second", first, data(shapes[0]))
    now = weights()
    yield Pass("new weights", first, dict(now))
    for name, shape in sizes.items():
        now[name] = draw_weight(rng, name, shape)
        yield Pass(f"new {name}", first, {name: now[name]})
        for place in (0, -1, int(rng.integers(now[name].size))):
            now[name] = now[name].copy()
            now[name].flat[place] += 2
            yield Pass(f"one new element of {name}", first, {name: now[name]})
        now[name] = now[name] / 2
        yield Pass(f"halved {name}", first, {name: now[name]})
        now[name] = usual[name]
        yield Pass(f"restored {name}", first, {name: now[name]})
    for shape in (shapes[0], shapes[3]):
        for roles, factor in [
            *((role, factor) for role in ("weight", "bias", "beta", "mean") for factor in (0, 0.01, 5, 100)),
            *(("gamma", factor) for factor in (0, -1, 10)),
            *(("var", factor) for factor in (0, 1e-4, 1e-2, 1e3)),
        ]:
            scaled = {name: value * factor if name.endswith(roles) else value for name, value in usual.items()}
            yield Pass(f"shape {shape}, each {roles} times {factor:g}", (shape, 0), data(shape) | scaled)
        # Without shifts, tiny data stays tiny in every layer.
        linear = {name: value * (not name.endswith(("bias", "beta", "mean"))) for name, value in usual.items()}
        for scale in (1, 0.1, 1e-3, 1e-5, 1e-12):
            yield Pass(f"shape {shape}, no shifts, scale {scale:g}", (shape, 0), data(shape, scale) | linear)


def outputs(mx: Any, symbol: Any, script: list[Pass]) -> Iterator[list[Array]]:
    executors: dict[tuple[Shape, int], tuple[Any, dict[str, Any]]] = {}
    for step in script:
        if step.executor not in executors:
            bound = symbol.simple_bind(mx.cpu(), grad_req="null", data=step.executor[0])
            executors[step.executor] = bound, bound.arg_dict | bound.aux_dict
        executor, arrays = executors[step.executor]
        for name, value in step.changes.items():
            # Assignment to a slice costs several times as much as a pass.
            pointer = ctypes.c_void_p(value.ctypes.data)
            mx.base.check_call(
                mx.base._LIB.MXNDArraySyncCopyFromCPU(arrays[name].handle, pointer, ctypes.c_size_t(value.size))
            )
        yield [output.asnumpy() for output in executor.forward(is_train=False)]


def forked(work: Callable[[], Iterator[Message]]) -> tuple[list[Message], str]:
    """Runs `work` in a child process. Returns what it yielded, and how it died if it did."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT):
                signal.signal(number, signal.SIG_DFL)  # MXNet's handler can hang.
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
            signal.alarm(60)
            with os.fdopen(writer, "wb") as pipe:
                for message in work():
                    pipe.write(pickle.dumps(message))
                    pipe.flush()
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)
    messages = []
    with os.fdopen(reader, "rb") as source:
        while source.peek(1):
            messages.append(pickle.load(source))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    deaths = {0: "", 1: "error", -signal.SIGPROF: "hang", -signal.SIGALRM: "hang"}
    return messages, deaths.get(code, "crash")


def distance(first: Array, second: Array) -> float:
    gap = float(np.abs(first.astype(np.float64) - second).max())
    return gap if np.isfinite(gap) else np.inf


class Trial:
    """Holds the passes for one model, and what they should give."""

    def __init__(self, mx: Any, symbol: Any, storage: str, script: list[Pass], original: Path) -> None:
        self.mx, self.symbol, self.storage, self.script = mx, symbol, storage, script
        unmutated = self._all("The unmutated backend", partial(self._run, original))
        # MXNet's own kernels run in a child too, which keeps this process small and quick to fork.
        references = self._all("MXNet", partial(outputs, mx, symbol, script))
        nudged = self._all("MXNet", partial(outputs, mx, symbol, self._nudged()))
        self.expected = [
            Expected(reference, ours, [self._limit(*three) for three in zip(reference, ours, other)])
            for reference, ours, other in zip(references, unmutated, nudged, strict=True)
        ]
        #: If not, as with an inner tensor near zero, a build's failing `allclose` says nothing.
        self.unmutated_is_close = self._allclose(unmutated[0])

    def _all(self, who: str, work: Callable[[], Iterator[list[Array]]]) -> list[list[Array]]:
        results, death = forked(work)
        if death:
            raise RuntimeError(f"{who} failed ({death}) after {len(results)} of {len(self.script)} passes.")
        return results

    def _nudged(self) -> list[Pass]:
        rng = np.random.default_rng(0)

        def nudge(value: Array) -> Array:
            return (value * rng.normal(1, NUDGE[self.storage], value.shape)).astype(np.float32)

        return [Pass(p.name, p.executor, {name: nudge(v) for name, v in p.changes.items()}) for p in self.script]

    def _limit(self, reference: Array, original: Array, nudged: Array) -> float:
        noise = max(distance(original, reference), distance(nudged, reference))
        if noise == np.inf:
            return np.inf
        return max(MARGIN * noise, FLOOR[self.storage] * float(np.abs(reference).max()), 1e-36)

    def _allclose(self, got: list[Array]) -> bool:
        return all(np.allclose(a, b, *ALLCLOSE[self.storage]) for a, b in zip(got, self.expected[0].reference))

    def _run(self, library: Path) -> Iterator[list[Array]]:
        # `mx.library.load` would also generate every operator's Python function anew.
        self.mx.base.check_call(self.mx.base._LIB.MXLoadLib(bytes(library), 0))
        signal.setitimer(signal.ITIMER_PROF, PASS_SECONDS)
        for got in outputs(self.mx, self.symbol.optimize_for("tiled", storage=self.storage), self.script):
            yield got
            signal.setitimer(signal.ITIMER_PROF, PASS_SECONDS)

    def _labels(self, library: Path) -> Iterator[str]:
        """Yields a label for each pass, up to the first that settles the matter."""
        for index, (got, expected) in enumerate(zip(self._run(library), self.expected)):
            if all(((a == b) | (np.isnan(a) & np.isnan(b))).all() for a, b in zip(got, expected.original)):
                yield "equal"
            elif not index and self.unmutated_is_close and not self._allclose(got):
                yield "caught"
                return
            elif any(distance(a, b) > limit for a, b, limit in zip(got, expected.reference, expected.limits)):
                yield "subtle"
                return
            else:
                yield "between"

    def label(self, library: Path) -> tuple[str, str]:
        """Returns the label, and the pass that showed it."""
        labels, death = forked(partial(self._labels, library))
        for label in ("caught", "subtle"):
            if label in labels:
                return label, self.script[labels.index(label)].name
        if death:
            place = self.script[len(labels)].name if len(labels) < len(self.script) else "the end"
            return "subtle" if labels else "caught", f"{death} at {place}"
        return ("between", self.script[labels.index("between")].name) if "between" in labels else ("equal", "")


def exposed(mx: Any, symbol: Any) -> Any:
    inner = symbol.get_internals()
    return mx.sym.Group([inner[name] for name in inner.list_outputs() if name.endswith("_output")])


class Oracle:
    def __init__(self, original: Path, seed: int) -> None:
        mx = import_mxnet()
        np.seterr(all="ignore")

        def trial(subject: Subject, symbol: Any, shapes: tuple[Shape, ...], brief: bool) -> Trial:
            return Trial(mx, symbol, subject.storage, list(passes(symbol, shapes, seed, brief)), original)

        self.trials = {s: trial(s, s.build(mx.sym, 0), s.shapes, False) for s in SUBJECTS}
        if not all(trial.unmutated_is_close for trial in self.trials.values()):
            raise RuntimeError("The unmutated backend fails `allclose`.")
        self.variants = {}
        for s in SUBJECTS:
            self.variants[f"{s.name}, inner tensors"] = trial(s, exposed(mx, s.build(mx.sym, 0)), s.shapes, True)
            if s.storage == "float32":
                self.variants[f"{s.name}, wider"] = trial(s, s.build(mx.sym, 14), s.shapes[2:4], True)
        odd = tagger(mx.sym, 15)
        first = {step.executor: step for step in reversed(list(passes(odd, EVERY_LENGTH, seed, True)))}
        self.variants["tagger-float32, every length"] = Trial(mx, odd, "float32", list(first.values())[::-1], original)

    def label(self, library: Path, guarded: Callable[[], Path]) -> dict[str, tuple[str, str]]:
        """Returns the label on each subject that was run, with the pass that showed it."""
        labels: dict[str, tuple[str, str]] = {}
        for subject, trial in self.trials.items():
            # float16's looser `allclose` is not to make a subtle mutant of one that float32 has shown.
            if subject.storage == "float32" or all(label in ("equal", "between") for label, _ in labels.values()):
                labels[subject.name] = trial.label(library)
        if any(label != "equal" for label, _ in labels.values()):
            return labels
        library = guarded()
        for name, trial in self.variants.items():
            label, shown_by = trial.label(library)
            if label != "equal":
                return labels | {name: ("between", shown_by)}
        return labels
