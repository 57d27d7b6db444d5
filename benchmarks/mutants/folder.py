"""The files of a run: models, labelled cases and verdicts. Lines are appended as they are known, so a run resumes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from partcheck.engine.effort import Effort
from partcheck.formats.checkpoint import Model, checkpoint_paths, load_model

Kind = Literal["mutant", "rewrite", "fusion"]
#: Mutants that differ are "missed" or "caught" by `allclose`. The other groups are correct runs.
Group = Literal["missed", "caught", "equal", "rewrite", "fusion"]


class Case(msgspec.Struct, frozen=True):
    id: str
    model: str
    kind: Kind
    description: str
    places: tuple[int, ...]
    #: The oracle's answer.
    truth: str
    allclose: bool
    shown_by: str = ""
    #: For partcheck's own data.
    seed: int = 0
    change: str = "fusion"
    renamed: bool = False

    @property
    def group(self) -> Group | None:
        """Says what it counts as, if it is known to be right or wrong."""
        if self.kind != "mutant":
            # A rewrite is correct even if its rounding breaks a tie, as among saturated scores, and so moves an output.
            return None if self.truth == "rejected" else self.kind
        if self.truth == "differs":
            return "missed" if self.allclose else "caught"
        # A changed weight that the oracle did not reach may yet be read, as an anchor is by a larger picture.
        return "equal" if self.truth in ("equal", "specialised") and self.change != "weight" else None


class Result(msgspec.Struct, frozen=True):
    id: str
    verdict: str
    located: bool
    #: The first finding, doubt or error.
    said: str
    seconds: float


@dataclass(frozen=True)
class Folder:
    path: Path
    #: Each has its own verdicts.
    effort: Effort = "normal"

    @property
    def results(self) -> Path:
        return self.path / f"results-{self.effort}.jsonl"

    def labels(self, model: str) -> Path:
        return self.path / model / "labels.jsonl"

    def prefix(self, model: str, name: str = "original") -> str:
        return str(self.path / model / name)

    def has(self, model: str, name: str) -> bool:
        return checkpoint_paths(self.prefix(model, name))[0].exists()

    def open(self, model: str, name: str = "original") -> Model:
        """A variant has a params file only if it changes a weight."""
        symbol, params = checkpoint_paths(self.prefix(model, name))
        return load_model(str(symbol), params if params.exists() else checkpoint_paths(self.prefix(model))[1])
