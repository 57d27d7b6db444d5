"""Runs every case on every release, and prints where results change and what the table of changes makes of it.

Usage: python tools/survey_releases.py [OP ...]
"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from release_cases import Case, all_cases
from release_runner import RELEASES, Job, Outcome, agree, run_jobs

from partcheck.formats.symbol_file import symbol_json
from partcheck.releases.changes import explain, migrate_graph


class Step(NamedTuple):
    """A case on a release that runs it, and on a later one."""

    case: Case
    old: str
    new: str
    before: Outcome
    after: Outcome


def steps(case: Case, outcomes: dict[str, Outcome]) -> Iterator[Step]:
    """Pairs each release with the last one that ran the case, and gives only the first failure of a row."""
    old = None
    for previous, new in zip((None, *RELEASES), RELEASES):
        runs = not isinstance(outcomes[new], str)
        if old and (runs or old == previous):
            yield Step(case, old, new, outcomes[old], outcomes[new])
        old = new if runs else old


def verdict(step: Step) -> str | None:
    changes = explain(step.case.graph, len(step.case.inputs), step.case.specs, step.old, step.new)
    if agree(step.before, step.after):
        certain = [change.name for change in changes if not change.depends_on_values]
        return f"same, though flagged by {', '.join(certain)}" if certain else None
    what = "fails" if isinstance(step.after, str) else "differs"
    return f"{what}, " + (f"explained by {', '.join(change.name for change in changes)}" if changes else "UNEXPLAINED")


def rewrite_verdicts(changed: Sequence[Step]) -> Iterator[tuple[Step, str]]:
    """Tries each rewrite on the release that brought the change, and on the latest."""
    trials: dict[str, list[tuple[Step, Job]]] = defaultdict(list)
    for step in changed:
        for new in {step.new, RELEASES[-1]}:
            migration = migrate_graph(step.case.graph, step.case.specs, step.old, new)
            if migration.rewritten and not migration.unrepairable:
                trials[new].append((step._replace(new=new), (symbol_json(migration.graph), step.case.feeds)))
    for new, each in trials.items():
        for (step, _), outcome in zip(each, run_jobs(new, [job for _, job in each])):
            yield step, "rewrite restores it" if agree(step.before, outcome) else "REWRITE DOES NOT RESTORE IT"


def main(ops: Sequence[str]) -> None:
    cases = [case for case in all_cases() if not ops or case.op in ops]
    jobs = [(symbol_json(case.graph), case.feeds) for case in cases]
    rows = zip(*(run_jobs(release, jobs) for release in RELEASES))
    taken = [step for case, row in zip(cases, rows) for step in steps(case, dict(zip(RELEASES, row)))]
    found = [(step, said) for step in taken if (said := verdict(step))]
    found += rewrite_verdicts([step for step, _ in found])
    for step, said in found:
        print(f"{step.old} -> {step.new}  {said}  {step.case}")
    print(f"\n{len(cases)} cases of {len({case.op for case in cases})} operators")
    for said, count in sorted(Counter(said for _, said in found).items()):
        print(f"{count:5}  {said}")


if __name__ == "__main__":
    main(sys.argv[1:])
