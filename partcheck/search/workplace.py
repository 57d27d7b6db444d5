"""All that a job needs besides its own arguments, in a form that can travel to another machine."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from partcheck.engine.options import Options
from partcheck.engine.reference import Reference
from partcheck.engine.side import Side
from partcheck.engine.subject import Subject
from partcheck.model import files
from partcheck.model.checkpoint import Model
from partcheck.runtime.session import Session
from partcheck.search.options import single_threaded


@dataclass(frozen=True)
class Workplace:
    options: Options
    models: tuple[Model, ...] = ()
    #: The contents of the libraries and input files that the options name, once it has been packed.
    contents: Mapping[str, bytes] = field(default_factory=dict)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def packed(self) -> Workplace:
        paths = [*self.options.library, *self.options.input.values(), *filter(None, [self.options.output_grad])]
        for path in paths:
            files.first_bytes(Path(path))
        models = (replace(m, weights={name: blob.inline() for name, blob in m.weights.items()}) for m in self.models)
        return replace(self, models=tuple(models), contents={path: Path(path).read_bytes() for path in paths})

    def side(self, session: Session) -> Side:
        return session.shared(self.key, lambda: Side(session, single_threaded(self._unpacked(session))))

    def reference(self, session: Session, model: int) -> Reference:
        return session.shared((self.key, model), lambda: Reference(self._subject(session, model), thorough=True))

    def _subject(self, session: Session, model: int) -> Subject:
        return Subject(self.side(session), self.models[model]).remembered()

    def _unpacked(self, session: Session) -> Options:
        local = {path: session.new_path() for path in self.contents}
        for path, content in self.contents.items():
            local[path].write_bytes(content)
        gradient = self.options.output_grad
        return msgspec.structs.replace(
            self.options,
            library=tuple(str(local.get(path, path)) for path in self.options.library),
            output_grad=gradient and str(local.get(gradient, gradient)),
            input={name: str(local.get(path, path)) for name, path in self.options.input.items()},
        )
