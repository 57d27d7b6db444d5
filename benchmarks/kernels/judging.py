"""Runs `partcheck verify` on builds of the backend, with the declarations that its author would make."""

import os
import random
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from json_lines import append_line, read_lines

from kernels.models import SUBJECTS, Subject
from kernels.records import Case, Verdict

#: The fast exp is good to 6e-5, and a softmax divides one by a sum of others.
ACCURACY = ("Activation:act_type:sigmoid=1e-4", "Activation:act_type:tanh=1e-4", "softmax=2e-4")
#: A pass takes milliseconds, and some mutants hang.
TIMEOUT = 5
#: Taken before the oracle sets its own variables for MXNet. With one thread, partcheck forks its workers.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", **os.environ}


@dataclass(frozen=True)
class Run:
    id: str
    library: Path
    subject: Subject
    seed: int

    def command(self, work: Path) -> list[str]:
        words = ["partcheck", "verify", str(work / f"{self.subject.model}-symbol.json")]
        words += ["--shape", "data=" + ",".join(map(str, self.subject.shapes[0]))]
        words += ["--library", str(self.library), "--backend", "tiled", "--route", "optimize_for"]
        words += ["--seed", str(self.seed), "--timeout", str(TIMEOUT)]
        words += [word for accuracy in ACCURACY for word in ("--accuracy", accuracy)]
        if self.subject.storage == "float16":
            words += ["--backend-option", "storage=float16", "--precision", "float16"]
        return words


def mutant_run(case: Case, library: Path, seed: int) -> Run:
    """Draws one subject among those on which the mutant has its label, and a seed for partcheck."""
    rng = random.Random(f"{seed} {case.mutant.id}")
    fitting = [s for s in SUBJECTS if s.name in case.subjects and case.subjects[s.name][0] == case.label]
    return Run(case.mutant.id, library, rng.choice(fitting or SUBJECTS), rng.randrange(10**6))


def unmutated_runs(library: Path, seed: int, count: int) -> Iterator[Run]:
    """Yields a run for each of `count` seeds. The subjects take turns."""
    for index in range(count):
        own = 1000 * seed + index
        yield Run(f"unmutated-{own}", library, SUBJECTS[index % len(SUBJECTS)], own)


def verdict_file(work: Path, effort: str) -> Path:
    return work / f"verdicts-{effort}.jsonl"


def verdicts(work: Path, effort: str) -> dict[str, Verdict]:
    return {verdict.id: verdict for verdict in read_lines(verdict_file(work, effort), Verdict)}


def judge(work: Path, runs: list[Run], jobs: int, effort: str) -> None:
    def verify(run: Run) -> None:
        command, start = [*run.command(work), "--effort", effort], time.monotonic()
        with (work / "logs" / f"{run.id}-{effort}.txt").open("w") as log:
            code = subprocess.run([sys.executable, "-m", *command], stdout=log, stderr=log, env=ENVIRONMENT).returncode
        verdict = Verdict(run.id, run.subject.name, code, time.monotonic() - start, shlex.join(command))
        append_line(verdict_file(work, effort), verdict)

    (work / "logs").mkdir(exist_ok=True)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(verify, runs))
