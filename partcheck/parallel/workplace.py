"""All that a job needs besides its own arguments, in a form that can travel to another machine."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from partcheck.commands.assemble import reference_for
from partcheck.commands.setups import open_framework
from partcheck.engine.reference import Reference
from partcheck.formats import files
from partcheck.formats.checkpoint import Model
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import CompareOptions, Options, single_threaded
from partcheck.protocol.channel import Import
from partcheck.results.report import Report
from partcheck.runtime.mxnet_build import MXNetBuild
from partcheck.runtime.session import Session


def option_files(options: Options) -> Iterator[Path]:
    """Yields the files that the options read. Raises if one is missing."""
    for path in options.files():
        files.first_bytes(path)
        yield path


@dataclass(frozen=True)
class PackedFiles:
    """Files for a machine that cannot see them. Without a `home` nothing has travelled, and paths stay as they are."""

    #: The folder that the command ran in, and each file by its absolute path on that machine.
    home: str = ""
    contents: Mapping[str, bytes] = field(default_factory=dict)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, paths: Iterable[Path]) -> PackedFiles:
        return cls(os.getcwd(), {os.path.abspath(path): path.read_bytes() for path in set(paths)})

    def path(self, session: Session, name: str) -> str:
        return self._root(session) + os.path.normpath(os.path.join(self.home, name)) if self.home else name

    def options(self, session: Session, options: Options) -> Options:
        return options.but(
            library=tuple(self.path(session, name) for name in options.library),
            import_=tuple(self.path(session, name) if Import.is_file(name) else name for name in options.import_),
            save=options.save and self.path(session, options.save),
            input={key: self.path(session, name) for key, name in options.input.items()},
            **{key: self.path(session, name) for key, name in options.single_files().items()},
        )

    def at_home(self, session: Session, report: Report) -> Report:
        """The report, with paths as the user gave them."""
        text = json.dumps(msgspec.to_builtins(report))  # msgspec's JSON would lose an infinite error.
        for prefix in (f"{self._root(session)}{self.home}/", self._root(session)) if self.home else ():
            text = text.replace(json.dumps(prefix)[1:-1], "")
        return msgspec.convert(json.loads(text), Report)

    def _root(self, session: Session) -> str:
        def unpack() -> str:
            root = str(session.new_path())
            for path, content in self.contents.items():
                with files.replacing(Path(root + path)) as draft:
                    draft.write_bytes(content)
            return root

        return session.shared(self.key, unpack)


@dataclass(frozen=True)
class Workplace:
    options: Options
    models: tuple[Model, ...] = ()
    packed_files: PackedFiles = field(default_factory=PackedFiles)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def packed(self) -> Workplace:
        # The models hold their weights already, and repro.py must name the libraries where the user has them.
        libraries = tuple(map(os.path.abspath, self.options.library))
        imports = tuple(Import.of(name).name for name in self.options.import_)
        options = self.options.but(params=None, library=libraries, import_=imports)
        models = (replace(m, weights={name: blob.inline() for name, blob in m.weights.items()}) for m in self.models)
        return replace(self, options=options, models=tuple(models), packed_files=PackedFiles.of(option_files(options)))

    def framework(self, session: Session) -> MXNetBuild:
        """The reference's."""

        def make() -> MXNetBuild:
            options = self.local_options(session)
            return open_framework(
                session, options.of_side("reference") if isinstance(options, CompareOptions) else options
            )

        return session.shared(self.key, make)

    def local_options(self, session: Session) -> Options:
        """The options as a job on this machine has them."""
        return single_threaded(self.packed_files.options(session, self.options))

    def reference(self, session: Session, number: int) -> Reference:
        def make() -> Reference:
            options = self.local_options(session)
            model = PreparedModel(self.framework(session), self.models[number], options.inputs, remember=True)
            return reference_for(Feeds(model), options, serves_many_lists=True)

        return session.shared((self.key, number), make)
