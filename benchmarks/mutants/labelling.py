"""The first phase: draws mutants and rewrites, and has the oracle label them until each model has its share."""

import multiprocessing
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from math import ceil
from random import Random

import numpy as np
from json_lines import append_line, read_lines

from mutants.editing import Original, Variant
from mutants.folder import Case, Folder, Group, Kind
from mutants.mutations import mutate
from mutants.networks import SPREADS, Draw
from mutants.rewrites import rewrite
from mutants.subjects import Subject
from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import Model, save_checkpoint
from partcheck.formats.symbol_file import symbol_json
from partcheck.ir.blob import Array, Blob
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.runtime.session import Session

#: How many cases of each group are judged, over all models.
Sizes = Mapping[Group, int]
_DRAWERS: dict[Kind, tuple[Callable[[Original, Random], Variant], tuple[Group, ...]]] = {
    "mutant": (mutate, ("missed", "caught", "equal")),
    "rewrite": (rewrite, ("rewrite",)),
}
_SCALES = (1, 1e-3, 0.1, 5, 30, 1000)
#: Some models take only odd sides, and some only multiples of 4.
_GROWTHS = ((1, 1), (2, 2), (-3, -3), (5, 2), (4, 8), (-4, -4), (32, 32))
_BATCHES = (1, 2, 3, 7)
_DRAWS_A_SIZE = 3
_MOST_DRAWS_A_CASE = 100


def quota(subject: Subject, size: int) -> int:
    return ceil(round(subject.share * size, 6))


def chosen_cases(folder: Folder, subject: Subject, sizes: Sizes) -> list[Case]:
    """Returns the first cases of each group, up to the model's share."""
    cases = read_lines(folder.labels(subject.name), Case)
    groups = ([case for case in cases if case.group == key][: quota(subject, size)] for key, size in sizes.items())
    return [case for group in groups for case in group if folder.has(case.model, case.id)]


def label(folder: Folder, subjects: list[Subject], sizes: Sizes, seed: int, jobs: int) -> None:
    def lacks_cases(subject: Subject) -> bool:
        found = Counter(case.group for case in chosen_cases(folder, subject, sizes))
        return any(found[group] < quota(subject, size) for group, size in sizes.items() if group != "equal")

    with Session(jobs) as session:
        originals = {s: _prepare(session, folder, s, sizes, seed) for s in subjects if lacks_cases(s)}
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for task in [pool.submit(_label_model, folder, *each, sizes, seed) for each in originals.items()]:
            print(f"labelled: {task.result()}", flush=True)


def _prepare(session: Session, folder: Folder, subject: Subject, sizes: Sizes, seed: int) -> Original:
    """Saves the model with synthesised weights, and with other ones for each fusion. What is there stays."""
    framework, source = open_framework(session, Options()), subject.open(session)

    def prepared(model: Model, seed: int) -> PreparedModel:
        data = {name: Blob.of(array) for name, array in subject.sample(seed).items()}
        return PreparedModel(framework, model, Inputs(subject.shapes, seed=seed), data)

    (folder.path / subject.name).mkdir(parents=True, exist_ok=True)
    for name, own_seed in {"original": seed, **_fusions(subject, sizes, seed)}.items():
        if not folder.has(subject.name, name):
            feeds = Feeds(prepared(source, own_seed))
            save_checkpoint(folder.prefix(subject.name, name), feeds.model.graph, feeds.weights, feeds.model.aux)
    saved = folder.open(subject.name)
    return Original(saved.graph, prepared(saved, seed).signature.tensors, saved.weights)


def _fusions(subject: Subject, sizes: Sizes, seed: int) -> dict[str, int]:
    return {f"{subject.name}-f{number}": seed + 1 + number for number in range(quota(subject, sizes["fusion"]))}


def oracle_draws(subject: Subject, seed: int) -> list[Draw]:
    """Lists each spread at each scale, and then other sizes. The first two are ordinary, for `allclose`."""
    random, values = np.random.default_rng([seed, *b"oracle"]), list(product(SPREADS, _SCALES))
    draws = [Draw(random, subject.batch, *value) for value in [values[0], *values]]
    sizes = [(batch, (0, 0)) for batch in _BATCHES if batch != subject.batch]
    for batch, growth in [*sizes, *((subject.batch, growth) for growth in _GROWTHS)]:
        draws += [Draw(random, batch, str(spread), 1, growth) for spread in random.choice([*SPREADS], _DRAWS_A_SIZE)]
    return draws


def _label_model(folder: Folder, subject: Subject, original: Original, sizes: Sizes, seed: int) -> str:
    from mutants.oracle import Oracle, fused_allclose

    name, labels, draws = subject.name, folder.labels(subject.name), oracle_draws(subject, seed)
    known, inputs = {case.id: case for case in read_lines(labels, Case)}, [subject.data(draw) for draw in draws]
    oracle = Oracle(symbol_json(original.graph), _arrays(original.weights), inputs)

    def labelled(key: str, kind: Kind, variant: Variant, renamed: bool) -> Case:
        truth, allclose, numbers = oracle.ask(symbol_json(variant.graph), _arrays(variant.weights))
        shown_by = " and ".join(dict.fromkeys(_described(draws[number]) for number in numbers))
        told = (variant.description, variant.places, truth, allclose, shown_by)
        append_line(labels, case := Case(key, name, kind, *told, change=variant.change, renamed=renamed))
        return case

    for kind, (draw, groups) in _DRAWERS.items():
        left, seen = Counter({group: quota(subject, sizes[group]) for group in groups}), set()
        for number in range((left.total() - left["equal"]) * _MOST_DRAWS_A_CASE):
            key, renamed = f"{name}-{kind[0]}{number}", number % 2 == 1
            variant = draw(original, random := Random(f"{seed} {key}"))
            if (gist := frozenset(zip(variant.places, variant.description.split("; ")))) in seen:
                continue
            seen.add(gist)
            variant = variant.renamed(random) if renamed else variant
            if (group := (known.get(key) or labelled(key, kind, variant, renamed)).group) and left[group]:
                left[group] -= 1
                weights = {**original.weights, **variant.weights} if variant.weights else {}
                save_checkpoint(folder.prefix(name, key), variant.graph, weights, ())
            if left.total() == left["equal"]:  # A model has only so many equal mutants, so none are waited for.
                break
    for key, own_seed in _fusions(subject, sizes, seed).items():
        if key not in known:
            model = folder.open(name, key)
            truth, allclose, _ = fused_allclose(symbol_json(model.graph), _arrays(model.weights), inputs[:2])
            append_line(labels, Case(key, name, "fusion", "fused by MKLDNN", (), truth, allclose, seed=own_seed))
    return name


def _arrays(weights: Mapping[str, Blob]) -> dict[str, Array]:
    return {name: blob.load() for name, blob in weights.items()}


def _described(draw: Draw) -> str:
    grown = f", grown by {draw.growth}" * any(draw.growth)
    return f"{draw.spread} data of scale {draw.scale:g} at batch {draw.batch}{grown}"
