"""Counts labels and exit codes, and lists the runs that someone should read."""

from collections import Counter
from collections.abc import Iterator
from statistics import mean

from kernels.records import LABELS, Case, Verdict

EXITS = (0, 1, 2, 3)
#: By label and exit code. Any other pair is as it should be, or has no right answer.
HEADINGS = {
    ("subtle", 0): "SURVIVOR",
    ("subtle", 3): "UNDECIDED",
    ("equal", 1): "FALSE ALARM",
    ("equal", 3): "UNDECIDED",
    ("unmutated", 1): "FALSE ALARM",
    ("unmutated", 3): "UNDECIDED",
}


def label_lines(cases: list[Case]) -> Iterator[str]:
    yield f"{'label':<24}{'mutants':>8}{'share':>8}{'seconds':>9}"
    for label in (*LABELS, "duplicate", "invalid"):
        if times := [case.seconds for case in cases if case.label == label]:
            yield f"{label:<24}{len(times):>8}{len(times) / len(cases):>8.0%}{mean(times):>9.2f}"


def verdict_lines(cases: list[Case], verdicts: dict[str, Verdict]) -> Iterator[str]:
    by_id = {case.mutant.id: case for case in cases}
    labels = {key: by_id[key].label if key in by_id else "unmutated" for key in verdicts}
    rows = {label: [key for key in verdicts if labels[key] == label] for label in (*LABELS, "unmutated")}
    rows = {"subtle": [], "  caught on no model": [k for k in rows["subtle"] if not by_id[k].caught_elsewhere]} | rows
    yield f"\n{'label':<24}{'runs':>8}" + "".join(f"{f'exit {code}':>8}" for code in EXITS) + f"{'seconds':>9}"
    for label, keys in rows.items():
        if keys:
            counts = Counter(verdicts[key].exit for key in keys)
            seconds = mean(verdicts[key].seconds for key in keys)
            yield f"{label:<24}{len(keys):>8}" + "".join(f"{counts[code]:>8}" for code in EXITS) + f"{seconds:>9.1f}"
    for key, verdict in verdicts.items():
        heading = HEADINGS.get((labels[key], verdict.exit)) if verdict.exit in (0, 1, 3) else "NOT CHECKED"
        if heading:
            yield f"\n{heading}  {key} is {labels[key]} on {verdict.subject}, and exits {verdict.exit}"
            if case := by_id.get(key):
                yield f"  {case.mutant.diff}"
                if case.label == "subtle":
                    yield f"  shown by  {case.subjects[verdict.subject][1]}"
            yield f"  repeat    {verdict.command}"
