"""Counts the source mutants that `partcheck fuzz` finds, of those that are right on the backend's own models.

python benchmarks/fuzzed_mutants.py --work DIR --seed 2 [--mutants 25] [--time 120]

DIR is kernel_mutation.py's, and gets more labels as they are needed. A mutant counts if plain MXNet shows it wrong on
one of kernels/other_graphs.py. It is found once `fuzz`, which is given the three models, has written a case that
fails with it, and does not with the unmutated backend. The backend has no training kernels, so cases of that scenario
never count.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from json_lines import read_lines
from kernel_mutation import claim
from kernels import labelling
from kernels.building import Builder
from kernels.judging import ACCURACY, ENVIRONMENT, TIMEOUT
from kernels.oracle import Trial, import_mxnet, passes
from kernels.other_graphs import other_graphs
from kernels.records import Case

PARTCHECK = [sys.executable, "-m", "partcheck"]
_MORE_SUBTLE = 20


def other_trials(original: Path, seed: int) -> list[tuple[str, Trial]]:
    mx = import_mxnet()
    return [
        (label, Trial(mx, symbol, "float32", list(itertools.islice(passes(symbol, (shape,), seed, True), 2)), original))
        for label, symbol, shape in other_graphs(mx.sym)
    ]


def wrong_elsewhere(work: Path, builder: Builder, seed: int) -> Iterator[tuple[Case, str]]:
    """Yields each mutant that is right on the models, with a graph on which it is wrong."""
    trials, done = other_trials(builder.original, seed), 0
    while True:
        cases = read_lines(work / "labels.jsonl", Case)
        for case in (case for case in cases[done:] if case.label in ("equal", "between")):
            library = builder.library(case.mutant)
            shown = (label for label, trial in trials if trial.label(library)[0] in ("caught", "subtle"))
            if label := next(shown, ""):
                yield case, label
        if done == len(cases):
            return
        done = len(cases)
        labelling.label(work, builder, seed, sum(case.label == "subtle" for case in cases) + _MORE_SUBTLE)


def flags(library: Path) -> list[str]:
    declared = [word for accuracy in ACCURACY for word in ("--accuracy", accuracy)]
    return ["--library", str(library), "--backend", "tiled", "--timeout", str(TIMEOUT), *declared]


def is_the_mutants(folder: Path, library: Path, original: Path) -> bool:
    def exit_code(each: Path) -> int:
        command = [*PARTCHECK, "verify", str(folder / "model-symbol.json"), *flags(each), "--route", "optimize_for"]
        return subprocess.run([*command, "--effort", "quick"], capture_output=True, env=ENVIRONMENT).returncode

    return "scenario-train" not in folder.name and exit_code(library) == 1 and exit_code(original) != 1


def seconds_to_find(out: Path, library: Path, original: Path, seed: int, limit: int) -> float | None:
    """Ends the campaign at its first case that is the mutant's own."""
    shutil.rmtree(out, ignore_errors=True)
    command = [
        *PARTCHECK,
        "fuzz",
        *map(str, sorted(out.parent.parent.glob("*-symbol.json"))),
        *flags(library),
        "--seed",
        str(seed),
        "--time",
        str(limit),
        "--jobs",
        "1",
        "-o",
        str(out),
    ]
    shutil.rmtree(out.with_suffix(".cache"), ignore_errors=True)  # It would resume.
    start, seen = time.time(), set[Path]()
    env = {**ENVIRONMENT, "PARTCHECK_CACHE": str(out.with_suffix(".cache"))}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env) as campaign:
        while True:
            has_ended = campaign.poll() is not None
            for folder in sorted({path.parent for path in out.glob("*/repro.py")} - seen):
                seen.add(folder)
                if is_the_mutants(folder, library, original):
                    campaign.terminate()
                    return folder.stat().st_mtime - start
            if has_ended:
                return None
            time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mutants", type=int, default=25)
    parser.add_argument("--time", type=int, default=120, help="of each campaign, in seconds; 0 only lists the mutants")
    arguments = parser.parse_args()
    work, seed, found = arguments.work.resolve(), arguments.seed, []
    claim(work, seed)
    builder = Builder(work / "builds")
    for case, label in itertools.islice(wrong_elsewhere(work, builder, seed), arguments.mutants):
        print(f"{case.mutant.id}  {case.mutant.diff}\n  wrong on {label}", flush=True)
        if arguments.time:
            out, library = work / "fuzzed" / case.mutant.id, builder.library(case.mutant)
            found.append(seconds := seconds_to_find(out, library, builder.original, seed, arguments.time))
            print("  MISSED" if seconds is None else f"  found after {seconds:.0f} s", flush=True)
    print(f"{sum(seconds is not None for seconds in found)} of {len(found)} found")


if __name__ == "__main__":
    main()
