"""Mutates the source of a backend, and counts what `partcheck verify` makes of the faults that `allclose` misses.

python benchmarks/kernel_mutation.py --work DIR --seed 1                            label, then verify; resumes
python benchmarks/kernel_mutation.py --work DIR --seed 1 --phase verify --afresh    verify again, with the same labels
python benchmarks/kernel_mutation.py --work DIR --seed 1 --only ID                  verify one mutant again
python benchmarks/kernel_mutation.py --work DIR --seed 1 --unmutated 50             verify the right backend instead

The backend is in kernels/. Brute force in plain MXNet labels each mutant on each model: kernels/oracle.py has the rule.
A mutant is subtle if it is so on any model, and is verified on one such model. A row of its own counts the subtle
mutants that `allclose` catches on no model. What partcheck printed is kept in DIR/logs.
"""

import argparse
import tempfile
from pathlib import Path

from json_lines import read_lines
from kernels import judging, labelling, tally
from kernels.building import Builder, digest
from kernels.mutations import SOURCE
from kernels.records import Case


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--work", type=Path, metavar="DIR", help="keeps builds, labels and verdicts; default: a new one"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the mutants' order, the oracle's data and partcheck's")
    parser.add_argument("--phase", choices=["label", "verify", "report"], help="only this one")
    parser.add_argument("--subtle", type=int, default=150, metavar="N", help="label until this many are subtle")
    parser.add_argument("--labels", nargs="+", choices=["subtle", "equal", "between"], default=["subtle", "equal"])
    parser.add_argument("--limit", type=int, metavar="N", help="verify at most this many more")
    parser.add_argument("--unmutated", type=int, metavar="N", help="verify the unmutated backend with this many seeds")
    parser.add_argument("--only", nargs="+", metavar="ID", help="verify these mutants again")
    parser.add_argument("--afresh", action="store_true", help="forget the verdicts so far")
    parser.add_argument("--effort", choices=["quick", "normal"], default="normal", help="each has its own verdicts")
    parser.add_argument("--jobs", type=int, default=1, help="runs of partcheck at once")
    return parser


def claim(work: Path, seed: int) -> None:
    """Refuses a folder whose labels belong to another seed or to other sources."""
    sources = digest(*sorted(SOURCE.glob("*.cc")), SOURCE / "backend.h", SOURCE / "models.py")
    stamp, text = work / "stamp.txt", f"seed {seed}, sources {sources}"
    if stamp.exists() and stamp.read_text() != text:
        parser().error(f"{work} is for {stamp.read_text()}, and this run is for {text}")
    if not stamp.exists():
        work.mkdir(parents=True, exist_ok=True)
        labelling.save_models(work)
        stamp.write_text(text)


def due_runs(arguments: argparse.Namespace, work: Path, builder: Builder, cases: list[Case]) -> list[judging.Run]:
    if arguments.unmutated:
        runs = list(judging.unmutated_runs(builder.original, arguments.seed, arguments.unmutated))
    else:
        labels = ("subtle", "equal", "between") if arguments.only else arguments.labels
        runs = [judging.mutant_run(c, builder.library(c.mutant), arguments.seed) for c in cases if c.label in labels]
    if not arguments.only:
        done = judging.verdicts(work, arguments.effort)
        return [run for run in runs if run.id not in done][: arguments.limit]
    if unknown := set(arguments.only) - {run.id for run in runs}:
        parser().error(f"{work} has no build of {', '.join(sorted(unknown))}")
    return [run for run in runs if run.id in arguments.only]


def main() -> None:
    arguments = parser().parse_args()
    work = (arguments.work or Path(tempfile.mkdtemp(prefix="kernel-mutation-"))).resolve()
    print(f"Working in {work}\n", flush=True)
    claim(work, arguments.seed)
    builder = Builder(work / "builds")
    if arguments.afresh:
        judging.verdict_file(work, arguments.effort).unlink(missing_ok=True)
    if arguments.phase in (None, "label") and not (arguments.unmutated or arguments.only):
        labelling.label(work, builder, arguments.seed, arguments.subtle)
    cases = read_lines(work / "labels.jsonl", Case)
    print(*tally.label_lines(cases), sep="\n", flush=True)
    if arguments.phase in (None, "verify"):
        judging.judge(work, due_runs(arguments, work, builder, cases), arguments.jobs, arguments.effort)
    if arguments.phase != "label":
        print(*tally.verdict_lines(cases, judging.verdicts(work, arguments.effort)), sep="\n")


if __name__ == "__main__":
    main()
