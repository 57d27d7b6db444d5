"""An ONNX Runtime that is ready to run jobs, with one execution provider."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from partcheck.errors import PartcheckError, listing
from partcheck.ir.schema import Schema
from partcheck.protocol.onnx_jobs import CPU_PROVIDER, OnnxRuntime, SurveyOnnxRuntime
from partcheck.protocol.provider_jobs import ReadOnnxSchemas
from partcheck.results.report import BuildRecord
from partcheck.runtime.framework import Framework
from partcheck.runtime.runtime import Runtime


class OnnxFramework(Framework):
    infers_by_running = True

    def __init__(self, runtime: Runtime, provider: str | None) -> None:
        super().__init__(runtime)
        self._asked = provider or CPU_PROVIDER

    @cached_property
    def build(self) -> OnnxRuntime:
        return self.runtime.require(SurveyOnnxRuntime(), "ONNX Runtime does not start", "Install it again.")

    @cached_property
    def provider(self) -> str:
        """`cuda` will do for CUDAExecutionProvider."""
        for name in self.build.providers:
            if self._asked.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
                return name
        raise PartcheckError(
            f"--provider {self._asked}: this ONNX Runtime has only {listing(self.build.providers)}. "
            "Install a build that has it, such as onnxruntime-gpu, here or for --candidate-python."
        )

    def schemas(self, ops: Collection[str]) -> dict[str, Schema]:
        every = (
            self.session.shared((Schema, self), lambda: self.runtime.attempt(ReadOnnxSchemas()).value) if ops else ()
        )
        return {schema.op: schema for schema in every or ()}

    def record(self, side: str = "candidate") -> BuildRecord:
        return BuildRecord(side, f"ONNX Runtime {self.build.version}", f"{self.build.library} {self.provider}")
