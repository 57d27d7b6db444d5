"""An ONNX file that has been read, and the runtime that it will run on."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import DTYPES
from partcheck.models.prepared import PreparedModel
from partcheck.protocol.jobs import Job
from partcheck.protocol.onnx_jobs import PROVIDER, LoadOnnx, ReadOnnx
from partcheck.runtime.failure import Failure
from partcheck.runtime.onnx_runtime import OnnxFramework
from partcheck.runtime.process import Outcome

Result = TypeVar("Result")
_PASSABLE = {*DTYPES, "unknown"} - {BFLOAT16}
_TOO_NEW = re.compile(r"Unsupported model IR version: \d+|Opset \d+ is under development")


class OnnxFile:
    def __init__(self, framework: OnnxFramework, path: Path, label: str, wanted: Collection[str] = ()) -> None:
        """`wanted` names the constants to read into `weights`."""
        files.first_bytes(path)
        self.framework, self.path, self.label = framework, str(path.absolute()), label
        self.provider, session = framework.provider, framework.runtime.session
        outcome = framework.runtime.attempt(ReadOnnx(self.path, frozenset(wanted), str(session.new_path())))
        if outcome.failure:
            raise unreadable(label, outcome.failure)
        assert outcome.value
        self.graph, self.weights = outcome.value
        for port in (*self.graph.inputs, *self.graph.outputs):
            if port.is_numeric and port.dtype not in _PASSABLE:
                raise PartcheckError(
                    f"{label}: {port.name} is {port.dtype}, which ONNX Runtime does not exchange with numpy. "
                    "Make it float32, with a Cast inside the file."
                )

    @cached_property
    def loaded(self) -> Outcome[frozenset[str]]:
        """With the tensors that can be read without undoing an optimisation."""
        with self.framework.runtime.session.scratch_folder() as scratch:
            outcome = self.attempt(LoadOnnx(self.path, self.provider, scratch), "ONNX Runtime")
        if outcome.failure and (found := _TOO_NEW.search(outcome.failure.output)):
            raise PartcheckError(
                f"{self.label} is too new for ONNX Runtime {self.framework.build.version} ({found[0]}). "
                "Export it with a lower opset, or run `pip install --upgrade onnxruntime`."
            )
        return outcome

    def require_fit(self, model: PreparedModel) -> None:
        """The user's data is bad input, and no fault of the file, where it has another shape than the file declares."""
        for port in self.graph.inputs:
            source = model.inputs.files.get(port.name) or ("--shape" if port.name in model.inputs.shapes else "")
            if source and not port.takes(shape := model.signature.inputs[port.name].shape):
                raise PartcheckError(
                    f"{self.label} takes {port.name} of shape {port.shape_text}, and {source} gives {shape}. "
                    "Give data that fits, or export it for that shape."
                )

    def attempt(self, job: Job[Result], activity: str, large: bool = False) -> Outcome[Result]:
        outcome = self.framework.runtime.attempt(job, activity, large)
        if outcome.failure and outcome.failure.stage == PROVIDER:
            raise PartcheckError(
                f"--provider {self.provider} does not start: {outcome.failure.line}. Check its driver and libraries."
            )
        return outcome


def unreadable(label: str, failure: Failure) -> PartcheckError:
    kind, _, line = failure.line.rstrip(".").partition(": ")
    if kind == "TypeError":
        return PartcheckError(f"{label}: {line}. Make it float32, with a Cast inside the file.")
    if "TensorProto" in line or "xternal" in line:
        return PartcheckError(f"{label}: its external weights cannot be read ({line}). Put their whole file beside it.")
    return PartcheckError(f"{label}: not an ONNX model, or cut short ({line or kind}). Copy or export it again.")
