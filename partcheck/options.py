"""The options of a check. The command line, Python callers and gate files all spell them this way."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from partcheck.engine.effort import Effort
from partcheck.engine.scenarios import EDGES, GRADIENTS, SCENARIOS
from partcheck.engine.scope import Scope
from partcheck.errors import PartcheckError, suggest
from partcheck.formats import files
from partcheck.formats.text import (
    parse_axes,
    parse_number,
    parse_op_list,
    parse_range,
    parse_shape,
    shell_word,
    split_pair,
)
from partcheck.ir.blob import DTYPES
from partcheck.models.data import Inputs
from partcheck.models.dataset import DataSet, files_in
from partcheck.numerics.precision import Accuracy, Tolerance
from partcheck.privacy import HIDDEN, MAY_HOLD_SECRETS, is_secret, without_secret_assignments
from partcheck.protocol.channel import Import
from partcheck.protocol.facts import ROUTES
from partcheck.protocol.onnx_jobs import NATIVE_OPSET
from partcheck.results.encoding import all_legible
from partcheck.results.finding import Finding
from partcheck.runtime.builds import STEADY_GPU, BuildSpec, one_thread

NotNegative = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
QUANTISERS = ("MKLDNN_QUANTIZE", "ONEDNN_QUANTIZE")
_PARSERS: dict[str, Callable[[str], object]] = {
    "shape": parse_shape,
    "range": parse_range,
    "accuracy": parse_number,
    "free": parse_axes,
}
#: The options of MXNet's quantiser, with their choices if they have any.
_QUANTISER: dict[str, tuple[str, ...]] = {
    "calib_mode": ("naive", "entropy", "none"),
    "quantized_dtype": ("auto", "int8", "uint8"),
    "quantize_mode": ("smart", "full"),
    "quantize_granularity": ("tensor-wise", "channel-wise"),
    **dict.fromkeys(["excluded_sym_names", "excluded_op_names", "num_calib_examples", "num_calib_batches"], ()),
}
_FILE_OPTIONS = ("params", "reference_params", "candidate_params", "ops_file", "output_grad", "expected")
_PATH_OPTIONS = (
    *_FILE_OPTIONS,
    "input",
    "library",
    "import_",
    "save",
    "python",
    "reference_python",
    "candidate_python",
)
AnyOptions = TypeVar("AnyOptions", bound="Options")


class Options(msgspec.Struct, frozen=True, kw_only=True):
    backend: str | None = None
    ops: tuple[str, ...] = ()
    ops_file: str | None = None
    route: tuple[str, ...] = ()
    static: bool = False
    scenario: tuple[str, ...] = ()
    grad: bool = False
    output_grad: str | None = None
    allow_interface_change: tuple[str, ...] = ()
    library: tuple[str, ...] = ()
    backend_option: dict[str, str] = {}
    precision: Literal["float16", "bfloat16", "float32"] | None = None
    accuracy: dict[str, Annotated[float, msgspec.Meta(gt=0, le=0.1)]] = {}
    frozen_weights: bool = False
    fixed_shape: bool = False
    rtol: NotNegative | None = None
    atol: NotNegative | None = None
    params: str | None = None
    shape: dict[str, tuple[int, ...]] = {}
    dtype: dict[str, str] = {}
    input: dict[str, str] = {}
    mxnet: str | None = None
    python: str | None = None
    env: dict[str, str] = {}
    device: Literal["cpu", "gpu"] = "cpu"
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**30)] = 0
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    edges: bool | None = None
    range: dict[str, tuple[float, float]] = {}
    effort: Effort = "normal"
    repeat: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1
    grad_req: tuple[str, ...] = ()
    save: str | None = None
    samples: Positive | None = None
    then: tuple[str, ...] = ()
    import_: tuple[str, ...] = ()
    quantize: dict[str, str] = {}
    provider: str | None = None
    export: Literal["onnx"] | None = None
    onnxruntime: str | None = None
    with_: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    free: dict[str, tuple[int, ...]] = {}
    opset: Annotated[int, msgspec.Meta(ge=NATIVE_OPSET, le=1000)] | None = None

    @property
    def build(self) -> BuildSpec:
        env = (STEADY_GPU if self.device == "gpu" else {}) | self.env
        return BuildSpec(self.mxnet, self.python, tuple(sorted(env.items())))

    @property
    def tolerance(self) -> Tolerance:
        stated = self.rtol is not None or self.atol is not None
        accuracy = tuple(Accuracy(*pair) for pair in self.accuracy.items())
        return Tolerance(self.precision, (self.rtol or 0, self.atol or 0) if stated else None, accuracy)

    @property
    def quantises(self) -> bool:
        return self.backend in QUANTISERS and not self.static

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.shape, self.dtype, self.input, self.seed, self.range)

    @property
    def scope(self) -> Scope:
        return Scope(
            self.static,
            tuple(name for name in self.scenario if name != EDGES),
            self.grad,
            self.output_grad,
            self.allow_interface_change,
            effort=self.effort,
            every_route=bool(self.route),
            has_own_ops=bool(self.ops or self.ops_file),
            edges=True if EDGES in self.scenario else self.edges,
            frozen_weights=self.frozen_weights,
            fixed_shape=self.fixed_shape,
            repeat=self.repeat,
            saves=bool(self.save),
            grad_requests=dict(split_pair("grad_req", text) for text in self.grad_req),
        )

    def but(self: AnyOptions, **changes: Any) -> AnyOptions:
        return msgspec.structs.replace(self, **changes)

    def full_scope(self) -> Scope:
        """Returns the scope of a command that checks one model: with its data set, and with time to investigate."""
        return replace(self.scope, investigates=True, data_set=DataSet.of(self.input, self.samples))

    def on_first_sample(self: AnyOptions) -> AnyOptions:
        return self.on_files({name: files_in(path)[0] for name, path in self.input.items()})

    def assumptions(self) -> list[str]:
        """Lists the declarations that a pass rests on."""
        stated = {
            "precision": "the candidate computes in less precision on purpose",
            "accuracy": "these kernels are approximate by design",
            "frozen_weights": "an executor keeps the weights of its first pass",
            "fixed_shape": "the candidate is only used at these shapes",
            "rtol": "an error of this share of each element is accepted",
            "atol": "an error of this size is accepted",
            "range": "the data stays within these values",
            "allow_interface_change": "these inputs are changed on purpose",
        }
        flags = {key: " ".join(Options(**{key: getattr(self, key)})._flags()) for key in stated}
        return [f"{flags[key]}: {meaning}" for key, meaning in stated.items() if flags[key]]

    def narrowed(self: AnyOptions, finding: Finding) -> AnyOptions:
        """Only what it takes to see this fault again: its route, its op list and its scenario."""
        has_gradients = finding.scenario == GRADIENTS
        return self.but(
            route=(finding.route,) if self.backend not in (None, "NONE") and finding.route in ROUTES else self.route,
            ops=self.ops if self.ops_file else finding.ops or (),
            static=not (finding.scenario or self.quantises or getattr(self, "expected", None)),
            scenario=(finding.scenario,) if finding.scenario in SCENARIOS else (),
            edges=(True if EDGES in self.scenario else self.edges) if finding.scenario else None,
            grad=has_gradients,
            save=None,
            output_grad=self.output_grad if has_gradients else None,
            grad_req=self.grad_req if has_gradients else (),
        )

    def on_files(self: AnyOptions, files: Mapping[str, str]) -> AnyOptions:
        """With one sample in place of a data set."""
        return self.but(input={**self.input, **files}, samples=None) if files else self

    def files(self) -> Iterator[Path]:
        """Yields every file that these options read."""
        yield from map(Path, (*self.single_files().values(), *self.library, *filter(Import.is_file, self.import_)))
        yield from (Path(file) for path in self.input.values() for file in files_in(path))

    def single_files(self) -> dict[str, str]:
        """Returns the options that name one file each."""
        return {key: name for key in _FILE_OPTIONS if (name := getattr(self, key, None))}

    def command(self, *words: str, output: str | None = None) -> str:
        """The shell command that has these options."""
        paths = (f"./{word}" if word.startswith("-") else word for word in words)
        return " ".join([*map(shell_word, ["partcheck", *paths, *(["-o", output] if output else [])]), *self._flags()])

    def _flags(self) -> Iterator[str]:
        defaults = type(self)()
        for key in self.__struct_fields__:
            value, flag = getattr(self, key), "--" + key.rstrip("_").replace("_", "-")
            if value == getattr(defaults, key):
                continue
            if isinstance(value, bool):
                yield flag if value else f"--no-{key}"
            elif key.endswith(MAY_HOLD_SECRETS):
                yield from (f"{flag} {_setting(name, _text(entry))}" for name, entry in value.items())
            elif key == "convert":
                yield f"{flag} {shell_word(without_secret_assignments(value))}"
            elif isinstance(value, dict):
                yield from (f"{flag} {shell_word(f'{name}={_text(entry)}')}" for name, entry in value.items())
            else:
                entries = value if isinstance(value, tuple) and key not in ("ops", "outputs") else [value]
                yield from (f"{flag} {shell_word(_text(entry))}" for entry in entries)


class CompareOptions(Options, frozen=True, kw_only=True):
    reference_mxnet: str | None = None
    reference_python: str | None = None
    reference_env: dict[str, str] = {}
    reference_device: Literal["cpu", "gpu"] | None = None
    reference_params: str | None = None
    candidate_mxnet: str | None = None
    candidate_python: str | None = None
    candidate_env: dict[str, str] = {}
    candidate_device: Literal["cpu", "gpu"] | None = None
    candidate_params: str | None = None
    expected: str | None = None
    convert: str | None = None
    expect_fail: bool = False

    @property
    def scope(self) -> Scope:
        """The user's own data says what the model is for, and edges would go beyond that."""
        scope = super().scope
        if scope.edges is not None:
            return scope
        return replace(scope, edges=False) if self.expected else replace(scope, keeps_to_data=bool(self.input))

    def of_side(self, side: Literal["reference", "candidate"]) -> Options:
        shared = {key: getattr(self, key) for key in Options.__struct_fields__}
        own = {key: getattr(self, f"{side}_{key}") for key in ("mxnet", "python", "env", "device", "params")}
        if own["mxnet"] or own["python"]:
            shared |= {"mxnet": None, "python": None}
        if side == "reference" or self.backend == "NONE":
            shared |= {"backend": None, "then": ()}
        if side == "reference" and (own["mxnet"] or own["python"]):
            shared["library"] = ()  # A library fits only the release that it was compiled for.
        return Options(**shared | {key: value for key, value in own.items() if value} | {"env": self.env | own["env"]})


#: Any of these makes a check a comparison.
COMPARE_KEYS = {"candidate", "export"} | set(CompareOptions.__struct_fields__) - set(Options.__struct_fields__)


class SearchOptions(CompareOptions, frozen=True, kw_only=True):
    lists: Positive | None = None
    graphs: Positive | None = None
    time: Annotated[float, msgspec.Meta(gt=0)] | None = None
    scheduler: str | None = None

    def of_one_check(self, backend: str | None = "default") -> Options:
        """`backend` is for when there is no other candidate."""
        if any(getattr(self, key) for key in self.__struct_fields__ if key.startswith(("reference_", "candidate_"))):
            return CompareOptions(**{key: getattr(self, key) for key in CompareOptions.__struct_fields__})
        shared = {key: getattr(self, key) for key in Options.__struct_fields__}
        return Options(**shared).but(backend=self.backend or (None if self.export else backend))


def single_threaded(options: Options) -> Options:
    return options.but(env=one_thread() | options.env)


def parse_options(kind: type[AnyOptions], given: Mapping[str, Any]) -> AnyOptions:
    """Accepts each value in the forms that people write: one for a list, text for a shape, a Path for a file."""
    defaults = msgspec.structs.asdict(kind())
    values = {}
    for spelling, value in given.items():
        key = f"{spelling}_" if spelling in ("import", "with") else spelling.replace("-", "_")
        if key not in defaults:
            raise PartcheckError(f"There is no option {spelling!r}. {suggest(key, defaults)}")
        if value is not None:
            value = _coerced(key, _without_numpy(value), defaults[key])
            values[key] = _each(os.path.expanduser, str, value) if key in _PATH_OPTIONS else value
    try:
        options = msgspec.convert(all_legible(values), kind)
    except msgspec.ValidationError as error:
        raise PartcheckError(f"Bad option: {str(error).replace('`$.', '`')}.") from None
    for key, value in values.items():  # msgspec checks only UTF-8, and a path must keep its bytes.
        if files.RAW_BYTE.search(json.dumps(value, ensure_ascii=False, default=str)):
            options = options.but(**{key: tuple(value) if isinstance(value, list) else value})
    _require_among("route", options.route, ROUTES)
    _require_among("scenario", options.scenario, (*SCENARIOS, EDGES, "all"))
    _require_among("dtype", tuple(options.dtype.values()), DTYPES)
    if options.static and (options.scenario or options.grad or options.edges):
        raise PartcheckError(
            "--static runs no pass, so it cannot check a --scenario, --edges or --grad. Drop one of the two."
        )
    for name in set(options.scenario) & set(options.scope.declared_away):
        raise PartcheckError(f"--scenario {name} checks what --frozen-weights or --fixed-shape rules out. Drop one.")
    if options.free and options.fixed_shape:
        raise PartcheckError("--fixed-shape leaves no axis free. Drop it, or --free.")
    for selector in options.accuracy:
        if selector.count(":") not in (0, 2):
            raise PartcheckError(
                f"--accuracy {selector}: write OP=E, or OP:KEY:VALUE=E as in LeakyReLU:act_type:gelu=1e-3."
            )
    _require_among("--quantize option", tuple(options.quantize), tuple(_QUANTISER))
    for key, value in options.quantize.items():
        _require_among(key, (value,), _QUANTISER[key] or (value,))
        if key.startswith("num_") and not (value.isdecimal() and int(value)):
            raise PartcheckError(f"--quantize {key}={value}: give a whole number above 0.")
    _require_among("grad_req", tuple(options.scope.grad_requests.values()), ("write", "add", "null"))
    if (options.output_grad or options.grad_req) and not options.grad:
        raise PartcheckError(f"--{'grad-req' if options.grad_req else 'output-grad'} is for gradients. Add --grad.")
    return options


def parse_verify_options(given: Mapping[str, Any]) -> Options:
    """With an environment of its own the reference is another side, as in a comparison."""
    own = {key: value for key, value in given.items() if key != "reference_env"}
    options = parse_options(Options, own)
    return parse_options(CompareOptions, given) if given.get("reference_env") else options


def _each(convert: Callable[[Any], Any], kind: Any, value: Any) -> Any:
    """Converts whatever is of this kind, within any lists and dictionaries."""
    if isinstance(value, kind):
        return convert(value)
    if isinstance(value, Mapping):
        return {name: _each(convert, kind, entry) for name, entry in value.items()}
    return [_each(convert, kind, entry) for entry in value] if isinstance(value, list | tuple) else value


def _without_numpy(value: Any) -> Any:
    """Turns numpy's numbers and arrays into Python's, and its dtypes into their names."""
    value = _each(lambda number: number.tolist(), np.generic | np.ndarray, value)
    return _each(lambda dtype: np.dtype(dtype).name, np.dtype | type, value)


def _coerced(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, tuple):
        entries = value if isinstance(value, list | tuple | set | frozenset) else [value]
        texts = [os.fspath(entry) if isinstance(entry, os.PathLike) else entry for entry in entries]
        if key == "outputs":
            return [name.strip() for text in texts for name in str(text).split(",") if name.strip()]
        return parse_op_list("\n".join(map(str, texts)), "--ops") if key == "ops" and texts else texts
    if isinstance(default, dict):
        pairs = value.items() if isinstance(value, Mapping) else [_pair(key, text) for text in _coerced("", value, ())]
        if key == "quantize":
            pairs = [(name, _text(tuple(each) if isinstance(each, list) else each)) for name, each in pairs]
        return {name: _PARSERS.get(key, str)(str(entry)) for name, entry in pairs}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _pair(key: str, text: object) -> tuple[str, str]:
    name, value = split_pair(key, str(text))
    if not name:
        raise PartcheckError(f"--{key.replace('_', '-')} {text}: write NAME=VALUE, as in --shape data=1,3,224,224.")
    return name, value


def _require_among(what: str, given: tuple[str, ...], valid: tuple[str, ...]) -> None:
    for name in given:
        if name not in valid:
            raise PartcheckError(f"There is no {what} {name!r}. {suggest(name, valid)}")


def _setting(name: str, value: str) -> str:
    """Spells NAME=VALUE for a shell. A secret is left for the shell to fill in."""
    if not is_secret(name):
        return shell_word(f"{name}={value}")
    return f'{name}="${name}"' if name.isidentifier() else shell_word(f"{name}={HIDDEN}")


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
