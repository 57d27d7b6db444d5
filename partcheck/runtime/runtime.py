"""A build with its libraries and device: the thing that runs jobs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.protocol.channel import Import
from partcheck.protocol.jobs import Job, RunScript, Setup, TryBfloat16
from partcheck.runtime.builds import BuildSpec
from partcheck.runtime.failure import Failure
from partcheck.runtime.machine import no_bfloat16, refuses_only_the_absurd, shortage
from partcheck.runtime.process import Outcome
from partcheck.runtime.session import Session, environment, usable_cores

Result = TypeVar("Result")
_STATIC_LIMIT_S, _PASS_LIMIT_S = 120, 900


class JobError(PartcheckError):
    """MXNet itself failed. On the candidate's side that is a finding."""

    def __init__(self, message: str, failure: Failure | None = None) -> None:
        super().__init__(message)
        self.failure = failure


class Runtime:
    def __init__(
        self,
        session: Session,
        spec: BuildSpec,
        libraries: Sequence[Path] = (),
        device: str = "cpu",
        timeout: float | None = None,
        imports: Sequence[Import] = (),
    ) -> None:
        for name, _ in imports:
            if Import.is_file(name):
                files.first_bytes(Path(name))
            elif not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
                raise PartcheckError(f"--import {name}: neither a module nor a .py file. Write my.ops or my/ops.py.")
        self.imports = tuple(imports)
        for library in libraries:
            if not files.first_bytes(library).startswith(b"\x7fELF"):
                raise PartcheckError(f"{library}: not a shared library. Give the .so file that g++ wrote.")
        self.session, self.spec, self.device, self.timeout = session, spec, device, timeout
        self.libraries = tuple(str(library.resolve()) for library in libraries)
        #: The operators that the libraries add or replace. None until the build has been surveyed.
        self.library_ops: Collection[str] | None = None
        self._supervisor = session.supervisor(spec)
        # Left to itself MXNet takes half the logical cores.
        threads = environment(spec).get("OMP_NUM_THREADS") or str(max(1, usable_cores() // 2))
        self._forks_faithfully = threads == "1" and device == "cpu"

    def attempt(
        self,
        job: Job[Result],
        activity: str = "",
        large: bool = False,
        series: Hashable = None,
        patience: float | None = None,
    ) -> Outcome[Result]:
        """Runs a job that may fail, as a candidate's may. Raises MachineError if the failure is the machine's.

        `large` jobs run one at a time. `series` stands in for the job's own.
        `patience` is the limit for each stage, unless the user has set one.
        """
        log, name = self.session.log, activity or type(job).__name__

        def on_stage(stage: str) -> None:
            if log:
                log(f"{name}: {stage}")
            if activity:
                self.session.tell(f"{activity}: {stage}")

        spawn = self.device != "cpu" or (job.computes and not self._forks_faithfully and self.spec.worker == "mx")
        if series is None and job.series and not self._runs_users_code(job):
            series = job.series, self.device
        usual = patience or (_PASS_LIMIT_S if job.computes else _STATIC_LIMIT_S)
        limit = usual if isinstance(job, RunScript) else self.timeout or usual  # A script times its own runs.
        with self.session.alone if large and job.computes else nullcontext(), self.session.lanes:
            on_output = log and (lambda line: log(f"{name} | {line}"))
            outcome = self._supervisor.run(job, self.libraries, spawn, limit, on_stage, on_output, series, self.imports)
            if outcome.failure and (
                error := shortage(outcome.failure.output, self.session.scratch, self._is_greedy(job))
            ):
                raise error
        if (job.computes or outcome.failure) and _holds_bfloat16(job) and self._bfloat16_failure:
            raise no_bfloat16(self._bfloat16_failure)
        if outcome.failure and outcome.failure.stage in (each.stage for each in self.imports):
            raise PartcheckError(
                f"{outcome.failure.stage} fails: {outcome.failure.line.rstrip('.')}. "
                f"It must import under {self._supervisor.python}."
            )
        return outcome

    def _runs_users_code(self, job: Job[Result]) -> bool:
        """Says whether a job with no backend may run code of the user's, which may keep state."""
        if self.imports or not self.libraries:
            return bool(self.imports)
        graph = getattr(getattr(job, "target", job), "graph", None)
        return self.library_ops is None or bool(self.library_ops and (not graph or graph.uses(self.library_ops)))

    def _is_greedy(self, job: Job[Result]) -> bool:
        """A backend that has corrupted a size asks for absurd amounts. If the model does, so will the control."""
        return bool(getattr(job, "setup", Setup()).backend) and refuses_only_the_absurd(self._supervisor.pid)

    def require(self, job: Job[Result], problem: str, fix: str, activity: str = "", large: bool = False) -> Result:
        """Runs a job without which nothing can be said, as the reference's are."""
        outcome = self.attempt(job, activity, large)
        if outcome.failure and outcome.failure.stage == "library":
            problem, fix = f"{', '.join(self.libraries)} cannot be loaded", "Compile it against this build's headers."
        if outcome.failure and "Cannot find custom operator" in outcome.failure.output:
            fix = "Name the Python that registers it, as in --import my_ops.py."
        if outcome.failure:
            raise JobError(
                f"{problem}{outcome.failure.where}: {outcome.failure.line.rstrip('.')}. {fix}", outcome.failure
            )
        assert outcome.value is not None
        return outcome.value

    @cached_property
    def _bfloat16_failure(self) -> Failure | None:
        return self.attempt(TryBfloat16(self.device)).failure

    def with_env(self, env: Mapping[str, str]) -> Runtime:
        spec = replace(self.spec, env=tuple(sorted({**dict(self.spec.env), **env}.items())))
        libraries = [Path(library) for library in self.libraries]
        return Runtime(self.session, spec, libraries, self.device, self.timeout, self.imports)


def _holds_bfloat16(job: Job[Result]) -> bool:
    target = getattr(job, "target", None)
    return target is not None and any(spec.dtype == BFLOAT16 for spec in target.signature.tensors.values())
