"""The first phase: draws mutants and rewrites, and has the oracle label them until each model has its share."""

import multiprocessing
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from math import ceil
from random import Random

import numpy as np

from mutants.editing import Original, Variant
from mutants.folder import Case, Folder, Kind, append_line, read_lines
from mutants.mutations import mutate
from mutants.networks import Draw
from mutants.rewrites import rewrite
from mutants.subjects import Subject
from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import Model, checkpoint_paths, save_checkpoint
from partcheck.formats.symbol_file import symbol_json
from partcheck.ir.blob import Array, Blob
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.runtime.session import Session

#: How many cases of each kind count, over all models.
Sizes = Mapping[Kind, int]
_DRAWERS: dict[Kind, Callable[[Original, Random], Variant]] = {"mutant": mutate, "rewrite": rewrite}
_SCALES = (1, 1e-3, 0.1, 5, 30, 1000)
_ROUNDS = 3
_MOST_DRAWS_A_CASE = 50


def quota(subject: Subject, size: int) -> int:
    return ceil(round(subject.share * size, 6))


def chosen_cases(folder: Folder, subject: Subject, sizes: Sizes) -> list[Case]:
    """Those that were drawn until the share was reached, whether they count or not."""
    left, cases = {kind: quota(subject, size) for kind, size in sizes.items()}, []
    for case in read_lines(folder.labels(subject.name), Case):
        if left[case.kind]:
            left[case.kind] -= case.counts
            cases.append(case)
    return cases


def label(folder: Folder, subjects: list[Subject], sizes: Sizes, seed: int, jobs: int) -> None:
    def lacks_cases(subject: Subject) -> bool:
        counted = sum(case.counts for case in chosen_cases(folder, subject, sizes))
        return counted < sum(quota(subject, size) for size in sizes.values())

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
        if not checkpoint_paths(prefix := folder.prefix(subject.name, name))[0].exists():
            feeds = Feeds(prepared(source, own_seed))
            save_checkpoint(prefix, feeds.model.graph, feeds.weights, feeds.model.aux)
    saved = folder.open(subject.name)
    return Original(saved.graph, prepared(saved, seed).signature.tensors, saved.weights)


def _fusions(subject: Subject, sizes: Sizes, seed: int) -> dict[str, int]:
    return {f"{subject.name}-f{number}": seed + 1 + number for number in range(quota(subject, sizes["fusion"]))}


def _draws(subject: Subject, seed: int) -> list[Draw]:
    """The first two are of unit scale and the stated batch size."""
    random = np.random.default_rng(seed)
    values = [*((scale, False) for scale in _SCALES), (1, True)]
    batches = (subject.batch, *[batch for batch in (1, 2, 5) if batch != subject.batch][-2:])
    every = product(range(_ROUNDS), batches, values)
    return [Draw(random, subject.batch), *(Draw(random, batch, *value) for _, batch, value in every)]


def _label_model(folder: Folder, subject: Subject, original: Original, sizes: Sizes, seed: int) -> str:
    from mutants.oracle import Oracle, fused_allclose

    name, labels, draws = subject.name, folder.labels(subject.name), _draws(subject, seed)
    known, inputs = {case.id: case for case in read_lines(labels, Case)}, [subject.data(draw) for draw in draws]
    oracle = Oracle(symbol_json(original.graph), _arrays(original.weights), inputs)

    def labelled(key: str, kind: Kind, variant: Variant) -> Case:
        truth, allclose, numbers = oracle.ask(symbol_json(variant.graph), _arrays(variant.weights))
        shown_by = " and ".join(dict.fromkeys(_described(draws[number]) for number in numbers))
        if truth != "rejected":
            weights = {**original.weights, **variant.weights} if variant.weights else {}
            save_checkpoint(folder.prefix(name, key), variant.graph, weights, ())
        append_line(
            labels, case := Case(key, name, kind, variant.description, variant.places, truth, allclose, shown_by)
        )
        return case

    for kind, draw in _DRAWERS.items():
        left, seen = quota(subject, sizes[kind]), set()
        for number in range(left * _MOST_DRAWS_A_CASE):
            key = f"{name}-{kind[0]}{number}"
            variant = draw(original, Random(f"{seed} {key}"))
            if (gist := frozenset(zip(variant.places, variant.description.split("; ")))) not in seen:
                seen.add(gist)
                left -= (known.get(key) or labelled(key, kind, variant)).counts
            if not left:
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
    return f"{'halves' if draw.halves else f'scale {draw.scale:g}'} at batch {draw.batch}"
