"""Mutates ten models, and counts what partcheck and `allclose` make of mutants, correct rewrites and correct fusions.

python benchmarks/mutation.py --folder DIR                        label, then judge; run it again to resume
python benchmarks/mutation.py --folder DIR --afresh               judge again, with the same labels
python benchmarks/mutation.py --folder DIR --only ID --save OUT   write a case's models, and print its command

Brute force in plain MXNet says which mutants differ and which are equal: mutants/oracle.py has the rule. Mutants are
drawn until enough differ, and the equal ones on the way are correct runs. Half of the candidates have new node names.
`allclose` has rtol=1e-3 and atol=1e-5, and sees the outputs for two valid inputs of unit scale. It locates nothing.
"""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from json_lines import read_lines
from mutants import judging, labelling, tally
from mutants.folder import Case, Folder, Group, Result
from mutants.subjects import SUBJECTS, Subject

GROUPS: dict[Group, tuple[int, str]] = {
    "missed": (220, "mutants that differ, and that allclose misses"),
    "caught": (0, "mutants that differ, and that allclose catches"),
    "equal": (200, "at most, of the mutants that are equal wherever they run"),
    "rewrite": (400, "right rewrites"),
    "fusion": (0, "right fusions by MKLDNN"),
}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = [subject.name for subject in SUBJECTS]
    parser.add_argument("--folder", type=Path, required=True, help="keeps the models, the labels and the verdicts")
    parser.add_argument("--phase", choices=["label", "judge", "report"], help="only this one")
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    for group, (size, text) in GROUPS.items():
        parser.add_argument(f"--{group}", type=int, default=size, metavar="N", help=f"{text}; default: {size}")
    parser.add_argument("--seed", type=int, default=0, help="of the labels; give each seed its own folder")
    parser.add_argument("--effort", choices=["quick", "normal"], default="normal", help="each has its own verdicts")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--afresh", action="store_true", help="forget the verdicts so far")
    parser.add_argument("--only", nargs="+", metavar="ID", help="judge these cases again")
    parser.add_argument("--save", type=Path, metavar="DIR", help="with --only: write their models, and judge nothing")
    return parser


def labelled(folder: Folder, subjects: Iterable[Subject]) -> list[Case]:
    return [case for subject in subjects for case in read_lines(folder.labels(subject.name), Case)]


def named_cases(folder: Folder, ids: list[str]) -> list[Case]:
    cases = {case.id: case for case in labelled(folder, SUBJECTS) if folder.has(case.model, case.id)}
    if unknown := [key for key in ids if key not in cases]:
        parser().error(f"{folder.path} has no case {', '.join(unknown)}")
    return [cases[key] for key in ids]


def results(folder: Folder) -> dict[str, Result]:
    return {result.id: result for result in read_lines(folder.results, Result)}


def main() -> None:
    arguments = parser().parse_args()
    folder, phase = Folder(arguments.folder, arguments.effort), arguments.phase
    if arguments.save:
        for case in named_cases(folder, arguments.only or parser().error("--save needs --only")):
            print(judging.save(folder, case, arguments.save))
        return
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Workers are then forked, and need no import of their own.
    if arguments.afresh:
        folder.results.unlink(missing_ok=True)
    if arguments.only:
        cases = due = named_cases(folder, arguments.only)
    else:
        subjects = [subject for subject in SUBJECTS if subject.name in arguments.models]
        sizes = {group: getattr(arguments, group) for group in GROUPS}
        if phase in (None, "label"):
            labelling.label(folder, subjects, sizes, arguments.seed, arguments.jobs)
        cases = [case for subject in subjects for case in labelling.chosen_cases(folder, subject, sizes)]
        print(*tally.label_lines(labelled(folder, subjects)), sep="\n", flush=True)
        done = results(folder)
        due = [case for case in cases if case.id not in done]
    if phase in (None, "judge"):
        judging.judge(folder, due, arguments.jobs)
    if phase != "label":
        print(*tally.result_lines(cases, results(folder), every=bool(arguments.only)), sep="\n")


if __name__ == "__main__":
    main()
