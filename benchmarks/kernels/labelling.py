"""Builds mutants in the seed's order, and has the oracle label them until enough are subtle."""

import time
from pathlib import Path

from json_lines import append_line, read_lines

from kernels.building import Builder, digest
from kernels.models import SUBJECTS
from kernels.mutations import MUTATED, Mutant, mutants
from kernels.oracle import Oracle, import_mxnet
from kernels.records import LABELS, Case


def label_one(mutant: Mutant, builder: Builder, oracle: Oracle, seen: set[str]) -> Case:
    start = time.monotonic()
    if not (compiled := builder.compile(mutant)):
        return Case(mutant, "invalid", time.monotonic() - start)
    code = digest(compiled)
    library = None if code in seen else builder.link(mutant, compiled)
    compiled.unlink()
    if not library:
        return Case(mutant, "duplicate" if code in seen else "invalid", time.monotonic() - start, code)
    subjects = oracle.label(library, lambda: builder.guarded(mutant))
    label = min((label for label, _ in subjects.values()), key=LABELS.index)
    if label == "caught":
        library.unlink()
    return Case(mutant, label, time.monotonic() - start, code, subjects)


def save_models(work: Path) -> None:
    for subject in SUBJECTS:
        subject.build(import_mxnet().sym, 0).save(str(work / f"{subject.model}-symbol.json"))


def label(work: Path, builder: Builder, seed: int, subtle: int) -> None:
    cases = read_lines(work / "labels.jsonl", Case)
    done = {case.mutant.id for case in cases}
    seen = {case.code for case in cases} | {digest(builder.objects[name]) for name in MUTATED}
    found = sum(case.label == "subtle" for case in cases)
    if found >= subtle:
        return
    oracle = Oracle(builder.original, seed)
    for mutant in mutants(seed):
        if found < subtle and mutant.id not in done:
            case = label_one(mutant, builder, oracle, seen)
            append_line(work / "labels.jsonl", case)
            seen.add(case.code)
            found += case.label == "subtle"
