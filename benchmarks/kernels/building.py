"""Compiles the backend. A mutant costs one small file and a link, since the other objects are kept."""

import hashlib
import importlib.util
import subprocess
from pathlib import Path

from kernels.mutations import MUTATED, SOURCE, Mutant

#: Contraction is off so that a mutant's rounding does not depend on the machine.
COMPILE = ["g++", "-std=c++11", "-O1", "-fPIC", "-ffp-contract=off", "-w", "-pipe", f"-I{SOURCE}", "-c"]
#: A guarded build crashes when it leaves an array, whether that is of fixed size or from new[].
BOUNDS = ["-fsanitize=bounds-strict", "-fsanitize-undefined-trap-on-error"]
WRAP = "-Wl,--wrap=_Znam,--wrap=_ZdaPv"


def digest(*paths: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


class Builder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.original = folder / "original.so"
        self.objects = {name: folder / f"{name}.o" for name in (*MUTATED, "glue.cc", "guard.cc", "lib_api.cc")}
        if not self.original.exists():
            self._build_original()

    def _build_original(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        spec = importlib.util.find_spec("mxnet")
        if not spec or not spec.origin:
            raise SystemExit("This benchmark needs MXNet 1.9.1 in its own environment.")
        mxnet = Path(spec.origin).parent
        for name, target in self.objects.items():
            source = (mxnet / "src" if name == "lib_api.cc" else SOURCE) / name
            command = [*COMPILE, f"-I{mxnet / 'include'}", "-xc++", "-", "-o", str(target)]
            subprocess.run(command, input=source.read_bytes(), check=True)
        subprocess.run(["g++", "-shared", *self.objects.values(), "-o", self.original], check=True)

    def compile(self, mutant: Mutant, *flags: str) -> Path | None:
        """Returns the mutant's object file, or None if it is not C++. Equal code gives equal files."""
        target = self.folder / f"{mutant.id}.o"
        command = [*COMPILE, *flags, "-xc++", "-", "-o", str(target)]
        failed = subprocess.run(command, input=mutant.source().encode(), capture_output=True).returncode
        return None if failed else target

    def library(self, mutant: Mutant) -> Path:
        return self.folder / f"{mutant.id}.so"

    def link(self, mutant: Mutant, compiled: Path) -> Path | None:
        objects = self.objects | {mutant.file: compiled}
        command = ["g++", "-shared", "-Wl,-z,defs", *map(str, objects.values()), "-o", str(self.library(mutant))]
        return None if subprocess.run(command, capture_output=True).returncode else self.library(mutant)

    def guarded(self, mutant: Mutant) -> Path:
        """Builds a mutant that is known to link with checks on its arrays. The next such build replaces it."""
        compiled, library = self.compile(mutant, *BOUNDS), self.folder / "guarded.so"
        assert compiled
        objects = self.objects | {mutant.file: compiled}
        subprocess.run(["g++", "-shared", WRAP, *objects.values(), "-o", library], check=True)
        compiled.unlink()
        return library
