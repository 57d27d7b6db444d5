"""A build that is ready to run jobs, and what it says about names of backends, routes and ops."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from importlib import resources

from partcheck.errors import PartcheckError, listing, suggest
from partcheck.ir.graph import Graph
from partcheck.ir.schema import Schema
from partcheck.protocol.facts import Build
from partcheck.protocol.jobs import REGROUPING, ReadSchemas, Survey
from partcheck.results.report import BuildRecord
from partcheck.runtime.framework import Framework
from partcheck.runtime.runtime import Runtime

_EXTENSION_ROUTES = ("optimize_for", "gluon", "gluon-static")


class MXNetBuild(Framework):
    def __init__(self, runtime: Runtime, backend: str | None = None, then: Sequence[str] = ()) -> None:
        """`backend` and `then` are looked for besides the usual ones, since MXNet cannot list what it has."""
        super().__init__(runtime)
        self._backend, self.then = backend, tuple(then)

    @cached_property
    def build(self) -> Build:
        job = Survey((self._backend, *self.then) if self._backend else ())
        build = self.runtime.require(job, "MXNet fails on a trivial graph", "Check the build.", "starting MXNet")
        if self.runtime.device == "gpu" and not build.gpus:
            raise PartcheckError(
                f"--device gpu: MXNet {build.version} sees no GPU here. It needs a GPU, its driver and a CUDA build, "
                "such as --mxnet mxnet-cu112==1.9.1."
            )
        self.runtime.library_ops = build.extension_ops
        return build

    def fingerprint(self, graph: Graph | None = None) -> str | None:
        # The user's own code can read anything at any time.
        if self.runtime.imports or (graph and graph.uses({"Custom", *self.build.extension_ops})):
            return None
        return self.build.fingerprint

    @property
    def off_switch(self) -> str | None:
        return self.build.off_switch

    def record(self, side: str = "both") -> BuildRecord:
        return BuildRecord(side, self.build.version, self.build.library)

    def routes(self, backend: str, asked: Sequence[str] = (), has_options: bool = False) -> tuple[str, ...]:
        """The routes that were asked for, or else all that apply this backend."""
        build, asked = self.build, tuple(dict.fromkeys(asked))
        if not build.routes:
            raise PartcheckError(f"MXNet {build.version} cannot partition graphs. Use 1.4 or later.")
        for name in (backend, *self.then):
            if name not in (known := (*build.backends, *build.extensions)):
                raise PartcheckError(f"MXNet {build.version} has no backend {name!r}. {suggest(name, known)}")
        if late := [name for name in self.then if name in REGROUPING]:
            raise PartcheckError(f"--then {late[0]}: it needs an op list, which only --backend gets. Put it first.")
        offered = [route for route in build.routes if backend not in build.extensions or route in _EXTENSION_ROUTES]
        if has_options or self.then:
            offered = [route for route in offered if route in _EXTENSION_ROUTES]
        missing = [route for route in asked if route not in offered]
        if missing or not offered:
            with_options = " with --then" if self.then else " with --backend-option" if has_options else ""
            raise PartcheckError(
                f"MXNet {build.version} does not apply {backend}{with_options} by {listing(missing) or 'any route'}. "
                f"It offers: {listing(offered) or 'none'}."
            )
        return asked or tuple(offered)

    def schemas(self, ops: Collection[str]) -> dict[str, Schema]:
        known = tuple(sorted(set(ops) & set(self.build.ops.values())))
        read = self.session.shared(
            (Schema, self, known), lambda: known and self.runtime.attempt(ReadSchemas(list(known))).value
        )
        return {schema.op: schema for schema in read or ()}

    def can_reshape(self, route: str) -> bool:
        """2.0's executors cannot, and it alone can partition without offering `bind`."""
        return route.startswith("gluon") or "bind" in self.build.routes or not self.build.routes

    def canonical_ops(self, names: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
        """MXNet silently matches nothing for an alias or a typo. Returns the true names, and a remark if one is due."""
        known = self.build.ops
        absent = [name for name in names if name not in known]
        released = resources.files(__package__).joinpath("released_ops.txt").read_text().split() if absent else []
        for name in absent:
            if name not in released:
                raise PartcheckError(f"No MXNet release has an op {name!r}. {suggest(name, known)}")
        if absent and len(absent) == len(names):
            return tuple(sorted(absent)), [
                f"MXNet {self.build.version} has none of the listed ops, which other releases have."
            ]
        remark = f"MXNet {self.build.version} lacks {listing(absent)} of the op list, which other releases have."
        return tuple(sorted({known[name] for name in names if name in known})), [remark] if absent else []
