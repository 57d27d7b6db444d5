"""Reads a gate file, and multiplies its checks out into entries."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Any, TypeGuard

import msgspec

from partcheck.errors import PartcheckError, listing, suggest
from partcheck.formats import files
from partcheck.formats.text import split_pair
from partcheck.models.suite import SAMPLES, SUITES, sample
from partcheck.options import COMPARE_KEYS, QUANTISERS, CompareOptions, Options, parse_options
from partcheck.protocol.jobs import REGROUPING

FORMAT = 1
MAX_ENTRIES = 10_000
DEFAULT_BASELINE = "partcheck-baseline.json"
_TOP_KEYS = ("format", "baseline", "strict", "defaults", "check")
_OWN_KEYS = ("name", "model", "candidate")
#: A list under one of these keys gives one entry for each of its values.
_AXES = ("model", "backend", "ops", "ops_file", "mxnet", "python", "reference_mxnet", "candidate_mxnet", "provider")
_BACKEND_KEYS = ("backend", "route", "ops", "ops_file", "library", "backend_option", "then", "quantize")


@dataclass(frozen=True)
class Check:
    #: Identifies the entry in the baseline.
    name: str
    model: str
    candidate: str | None
    options: Options
    #: Shared by the entries of one suite with one backend and build. The backend must change one of them, not all.
    group: str
    #: What a baseline of format 1 calls it. Only the last of a list of shapes was checked.
    former_name: str = ""


@dataclass(frozen=True)
class Gate:
    baseline: str
    strict: bool
    checks: list[Check]


def write_starter(path: Path) -> None:
    if path.exists():
        raise PartcheckError(f"{path} exists, and is left as it is. Give another name to get a starter.")
    files.write_text(path, resources.files(__package__).joinpath("starter.toml").read_text())


def read_gate(path: Path) -> Gate:
    if not path.exists():
        raise PartcheckError(f"{path}: no such file. `partcheck gate --init` writes a starter.")
    text = files.read_text(path)
    try:
        with errors_in(path):
            return _gate(msgspec.toml.decode(text))
    except (msgspec.DecodeError, RecursionError) as error:
        raise PartcheckError(f"{path}: not valid TOML ({error}). Mend that line.") from None


@contextmanager
def errors_in(place: Path | str) -> Iterator[None]:
    """Puts the place before the message of any error."""
    try:
        yield
    except PartcheckError as error:
        raise PartcheckError(f"{place}: {error}") from None


def _gate(document: dict[str, Any]) -> Gate:
    for key in document.keys() - set(_TOP_KEYS):
        raise PartcheckError(f"there is no key {key!r} at the top. {suggest(key, _TOP_KEYS)}")
    if document.get("format", FORMAT) != FORMAT:
        raise PartcheckError(f"this partcheck reads format {FORMAT}, not {document['format']!r}. Mend it, or upgrade.")
    if not isinstance(strict := document.get("strict", False), bool):
        raise PartcheckError(f"strict is {strict!r}. Write strict = true or strict = false.")
    tables, defaults = document.get("check", []), document.get("defaults", {})
    if not tables or not isinstance(tables, list) or not all(isinstance(each, dict) for each in (defaults, *tables)):
        raise PartcheckError("it needs at least one [[check]] table. `partcheck gate --init` writes an example.")
    with errors_in("defaults"):
        defaults = _known_keys(defaults)
    checks: list[Check] = []
    for number, table in enumerate(tables, start=1):
        with errors_in(f"check {number}"):
            for check in _multiplied(_with_defaults(_known_keys(table), defaults)):
                checks.append(check)
                if len(checks) > MAX_ENTRIES:
                    raise PartcheckError(f"the gate has more than {MAX_ENTRIES:,} entries. Split it.")
    for name, count in Counter(check.name for check in checks).items():
        if count > 1:
            raise PartcheckError(f'two entries are called {name!r}. Give one of their checks a name = "…".')
    return Gate(os.path.expanduser(str(document.get("baseline", DEFAULT_BASELINE))), strict, checks)


def _known_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    valid = [*_OWN_KEYS, *(key.rstrip("_") for key in CompareOptions.__struct_fields__)]
    for key in table:
        if key in ("baseline", "strict"):
            raise PartcheckError(f"{key} holds for the whole gate. Move it to the top of the file, above any table.")
        if key.replace("-", "_") not in valid:
            raise PartcheckError(f"there is no key {key!r}. {suggest(key, [each.replace('_', '-') for each in valid])}")
    return {key.replace("-", "_"): value for key, value in table.items()}


def _with_defaults(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """A compare runs each side as it ships, unless it names a backend itself."""
    unwanted = _BACKEND_KEYS if COMPARE_KEYS & table.keys() and "backend" not in table else ()
    merged = {key: value for key, value in defaults.items() if key not in unwanted} | table
    if not any(backend in QUANTISERS for backend in _values("backend", merged.get("backend"))):
        if "quantize" in table:
            raise PartcheckError(f"quantize needs a backend that quantises: {listing(QUANTISERS)}.")
        merged.pop("quantize", None)
    return merged


def _multiplied(table: dict[str, Any]) -> Iterator[Check]:
    axes = {key: _values(key, table[key]) for key in _AXES if key in table}
    if not axes.get("model") or not all(isinstance(name, str) for name in (*axes["model"], table.get("candidate", ""))):
        raise PartcheckError('it needs a model, as in model = "net-symbol.json" or model = "suite:faults".')
    for key in (key for key, values in axes.items() if not values):
        raise PartcheckError(f"{key} is an empty list, which would check nothing. Remove it, or fill it.")
    for values in product(*axes.values()):
        chosen = table | dict(zip(axes, values))
        settings = list(_settings(table.get("quantize", {}))) if chosen.get("backend") in QUANTISERS else [{}]
        for (shape, is_in_name), setting in product(_shapes(table.get("shape", {})), settings):
            chosen["quantize"] = setting
            for model in SUITES.get(chosen["model"], [chosen["model"]]):
                check = _check(chosen | {"shape": shape}, model, is_in_name)
                yield replace(check, former_name=_check(chosen | {"shape": shape}, model, False).name)


def _shapes(value: object) -> Iterator[tuple[object, bool]]:
    """Each set of shapes, and whether it is part of its entry's name. Baselines know a lone set by no name."""
    if isinstance(value, dict):
        lists = {name: each for name, each in value.items() if _is_list_of(each, str | list)}
        for shapes in product(*lists.values()):
            yield value | dict(zip(lists, shapes)), bool(lists)
    elif _is_list_of(value, dict | list):
        yield from ((shapes, True) for each in value for shapes, _ in _shapes(each))
    elif _is_list_of(value, str):
        by_input: dict[str, list[str]] = {}
        for text in dict.fromkeys(reversed(value)):
            by_input.setdefault(split_pair("shape", text)[0], []).insert(0, text)
        sets = list(product(*reversed(by_input.values())))
        yield from ((shapes, len(sets) > 1) for shapes in sets)
    else:
        yield value, False


def _settings(value: object) -> Iterator[object]:
    """Each setting of the quantiser. What it excludes is a list anyway, so there it takes a list of lists."""
    if isinstance(value, dict):
        lists = {
            key: each
            for key, each in value.items()
            if _is_list_of(each, list if key.startswith("excluded_") else object)
        }
        yield from (value | dict(zip(lists, chosen)) for chosen in product(*lists.values()))
    elif _is_list_of(value, dict):
        yield from (setting for each in value for setting in _settings(each))
    else:
        yield value


def _is_list_of(value: object, kind: Any) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and all(isinstance(each, kind) for each in value)


def _values(key: str, value: object) -> list[Any]:
    is_one_op_list = key == "ops" and isinstance(value, list) and not any(isinstance(each, list) for each in value)
    return value if isinstance(value, list) and not is_one_op_list else [value]


def _check(chosen: dict[str, Any], model: str, names_shape: bool) -> Check:
    given = {key: value for key, value in chosen.items() if key not in _OWN_KEYS}
    options = parse_options(CompareOptions if COMPARE_KEYS & chosen.keys() else Options, given)
    if not options.backend and not isinstance(options, CompareOptions):
        raise PartcheckError('it needs a backend, as in backend = "default".')
    said = {key: getattr(options, key) for key in _AXES[1:] if key in given} | {"ops": ",".join(sorted(options.ops))}
    said["export"] = options.export
    said["then"] = ",".join(options.then)
    said["quantize"] = ";".join(
        f"{key}:{','.join(sorted(text.split(',')))}" for key, text in sorted(options.quantize.items()) if text
    )
    if names_shape:
        said["shape"] = ",".join(f"{name}:{'x'.join(map(str, dims))}" for name, dims in sorted(options.shape.items()))
    words = [f"{key.replace('_', '-')}={value}" for key, value in said.items() if value]
    name, group = (
        " ".join(filter(None, [str(chosen.get("name", "")), each, chosen.get("candidate"), *words]))
        for each in (model, chosen["model"])
    )
    if options.save:  # A folder for each entry, which is the same in every shard.
        words = [*re.findall(r"[A-Za-z0-9]+", name), hashlib.sha1(os.fsencode(name)).hexdigest()[:8]]
        options = options.but(save=os.path.join(options.save, "-".join(words)[-100:].strip("-")))
    candidate = chosen.get("candidate")
    return Check(
        name, os.path.expanduser(model), candidate and os.path.expanduser(candidate), _for_sample(model, options), group
    )


def _for_sample(model: str, options: Options) -> Options:
    """A graph of the suite brings the op list and the scenario that show its fault, unless the check has its own."""
    if model not in SAMPLES:
        return options
    _, ops, scenario = sample(model)
    takes_ops = options.backend in REGROUPING and not (options.ops or options.ops_file)
    partitions = options.backend not in (None, "NONE")  # Otherwise the one route is a plain bind.
    can_reload = partitions and (not options.route or bool({"symbol", "optimize_for"} & set(options.route)))
    if options.static or options.scenario or ("reload" in scenario and not can_reload):
        scenario = options.scenario
    return options.but(ops=ops if takes_ops else options.ops, scenario=scenario)
