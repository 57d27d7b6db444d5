"""A fault in the candidate."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

Kind = Literal["interface", "structure", "shape", "dtype", "values", "range", "gradients", "error", "crash", "hang"]


class GuiltyNode(msgspec.Struct, frozen=True):
    name: str
    op: str
    #: Those that it states, and then those that it omits, with their defaults.
    attributes: str


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    kind: Kind
    route: str = ""
    #: Inputs or outputs, and nodes, as the original graph calls them.
    names: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    message: str
    #: The same for every occurrence of one defect, whatever the model, its names and its shapes.
    cause: str
    #: A header and rows.
    table: tuple[tuple[str, ...], ...] = ()
    stage: str = ""
    scenario: str = ""
    #: The op list, or None for a backend that takes none.
    ops: tuple[str, ...] | None = None
    #: The error and what rounding explains, as shares of the tensor's largest magnitude.
    error: float | None = None
    budget: float | None = None
    #: `nodes` by their place in the original's depth-first order, for names that repeat.
    places: tuple[int, ...] = ()
    #: The entry of a gate that it belongs to.
    entry: str = ""
    #: Repeats this failure.
    command: str = ""
    #: The last of what the backend printed in that run, and the native backtrace of a crash.
    printed: tuple[str, ...] = ()
    #: The folder with the inputs of `nodes` and both sides' results, if that was asked for.
    saved: str = ""
    #: For a fault that only free runs show: how many did, of how many.
    failed_runs: int | None = None
    runs: int | None = None
    #: In a comparison, the reference may be the one that departs from the graph.
    side: Literal["reference", "candidate"] = "candidate"
    #: With a data set: each input that it feeds, and the file that showed the fault.
    files: tuple[tuple[str, str], ...] = ()
    #: The pass of ONNX Runtime that the fault comes from, if one is known.
    optimisation: str = ""
    #: `nodes` in full, if they are few.
    guilty: tuple[GuiltyNode, ...] = ()
    #: The part of the message that tells of the worst element.
    worst: str = ""
    #: If it is a known defect of the runtime: what that is, and the way round it.
    known: str = ""

    def but(self, **changes: Any) -> Finding:
        return msgspec.structs.replace(self, **changes)

    def saying(self, sentence: str) -> Finding:
        """Returns the finding with one more sentence in its message."""
        return self.but(message=f"{self.message.removesuffix('.')}. {sentence}")
