"""An ONNX file that has been read, and the runtime that it will run on."""

from __future__ import annotations

import shutil
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.protocol.jobs import Job
from partcheck.protocol.onnx_jobs import PROVIDER, LoadOnnx, ReadOnnx
from partcheck.runtime.onnx_runtime import OnnxFramework
from partcheck.runtime.process import Outcome

Result = TypeVar("Result")
_TOO_NEW = ("Unsupported model IR version", "is under development and support for this is limited")


class OnnxFile:
    def __init__(self, framework: OnnxFramework, path: Path, label: str, wanted: Collection[str] = ()) -> None:
        """`wanted` names the constants to read into `weights`."""
        files.first_bytes(path)
        self.framework, self.path, self.label = framework, str(path.absolute()), label
        self.provider, session = framework.provider, framework.runtime.session
        outcome = framework.runtime.attempt(ReadOnnx(self.path, frozenset(wanted), str(session.new_path())))
        if outcome.failure:
            line = outcome.failure.line.partition(": ")[2].rstrip(".") or outcome.failure.line
            raise PartcheckError(
                f"{label}: its external weights cannot be read ({line}). Put their whole file beside it."
                if "TensorProto" in line or "xternal" in line
                else f"{label}: not an ONNX model, or cut short ({line}). Copy or export it again."
            )
        assert outcome.value
        self.graph, self.weights = outcome.value

    @cached_property
    def loaded(self) -> Outcome[frozenset[str]]:
        """With the tensors that can be read without undoing an optimisation."""
        scratch = self.framework.runtime.session.new_path()
        scratch.mkdir()
        outcome = self.attempt(LoadOnnx(self.path, self.provider, str(scratch)), "ONNX Runtime")
        shutil.rmtree(scratch)
        if outcome.failure and any(words in outcome.failure.output for words in _TOO_NEW):
            raise PartcheckError(
                f"{self.label} is too new for ONNX Runtime {self.framework.build.version}: {outcome.failure.line} "
                "Export it with a lower opset, or run `pip install --upgrade onnxruntime`."
            )
        return outcome

    def attempt(self, job: Job[Result], activity: str, large: bool = False) -> Outcome[Result]:
        outcome = self.framework.runtime.attempt(job, activity, large)
        if outcome.failure and outcome.failure.stage == PROVIDER:
            raise PartcheckError(
                f"--provider {self.provider} does not start: {outcome.failure.line}. Check its driver and libraries."
            )
        return outcome
