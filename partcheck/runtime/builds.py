"""Finds the Python that runs a build, installing a released wheel into the cache if need be."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from partcheck.errors import PartcheckError
from partcheck.runtime.cache import cache_folder

DEFAULT_RELEASE = "1.9.1"
# Every release runs on these. Left to itself, a resolver picks a numpy that MXNet cannot import.
_PYTHON = "3.11"
_NUMPY = "1.23.5"
_COMPANIONS = (f"numpy=={_NUMPY}", "requests", "graphviz<0.9")
_GLUONCV = "gluoncv==0.10.5.post0"
_GLUONCV_COMPANIONS = ("opencv-python-headless<4.12", "scipy", "matplotlib", "tqdm", "portalocker", "pyyaml", "yacs")
_ONNX = ("onnx>=1.16,<1.24", "onnxruntime>=1.19,<1.33")
_MODULES = {"": (), "gluoncv": ("gluoncv",), "onnx": ("onnx", "onnxruntime")}
_SPEC = re.compile(r"(?:(mxnet[a-z0-9_-]*)\s*==\s*)?v?(\d+(?:\.\d+){0,2})((?:a|b|rc|\.post)\d+(?:\.post\d+)?)?")
_ORT_SPEC = re.compile(r"(?:(onnxruntime[a-z0-9_-]*)\s*==\s*)?v?(\d+(?:\.\d+){0,2})")
_PACKAGE = re.compile(r"\w[\w.-]*(==[\w.]+)?")
#: Otherwise float32 products may keep only 10 bits, and two binds may pick kernels that round differently.
STEADY_GPU = {"NVIDIA_TF32_OVERRIDE": "0", "MXNET_CUDNN_AUTOTUNE_DEFAULT": "0"}


@dataclass(frozen=True)
class BuildSpec:
    """The default install, a released wheel, or the user's own build."""

    mxnet: str | None = None
    python: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    #: Whether GluonCV must be there too.
    zoo: bool = False
    #: MXNet; MXNet's exporter with ONNX; or ONNX Runtime, which needs no MXNet.
    worker: Literal["mx", "export", "ort"] = "mx"
    #: For ONNX Runtime: a released wheel, and further packages beside it.
    onnxruntime: str | None = None
    packages: tuple[str, ...] = ()


def one_thread() -> dict[str, str]:
    """Many small jobs keep the cores busy better than threads do, and such jobs can be forked from a warm worker."""
    return {} if "OMP_NUM_THREADS" in os.environ else {"OMP_NUM_THREADS": "1"}


def find_python(spec: BuildSpec, tell: Callable[[str], None]) -> Path:
    if spec.python and (spec.mxnet or spec.onnxruntime):
        flag = "--mxnet" if spec.mxnet else "--onnxruntime"
        raise PartcheckError(f"{flag} and --python both choose the build. Give only one.")
    if spec.python:
        found = shutil.which(spec.python)
        if found is None:
            raise PartcheckError(f"{spec.python}: not a program. Give the Python that can import your MXNet build.")
        return Path(found).absolute()
    if spec.worker == "ort":
        return _onnx_python(spec, tell)
    wanted = requirement(spec.mxnet or DEFAULT_RELEASE)
    extra = "gluoncv" if spec.zoo else "" if spec.worker == "mx" else "onnx"
    installed = all(map(is_installed, ("mxnet", *_MODULES[extra])))
    if installed and (spec.mxnet is None or wanted == _installed_release()):
        return Path(sys.executable)
    return _managed(wanted, extra, tell)


def _onnx_python(spec: BuildSpec, tell: Callable[[str], None]) -> Path:
    found = _ORT_SPEC.fullmatch((spec.onnxruntime or "").strip().lower())
    if spec.onnxruntime and not found:
        raise PartcheckError(
            f"--onnxruntime {spec.onnxruntime}: not a release. Write a version, as in 1.27.0 or "
            "onnxruntime-openvino==1.24.1."
        )
    for package in (package for package in spec.packages if not _PACKAGE.fullmatch(package)):
        raise PartcheckError(f"--with {package}: not a package. Write its name, as in onnxruntime-ep-openvino==1.8.1.")
    wanted = f"{found[1] or 'onnxruntime'}=={found[2]}.*" if found else _ONNX[1]
    has_both = all(map(importlib.util.find_spec, _MODULES["onnx"]))
    if has_both and not spec.packages and (not found or wanted == _installed_release("onnxruntime")):
        return Path(sys.executable)
    label = "+".join([wanted.removesuffix(".*") if found else "onnxruntime", *spec.packages])

    def install(home: Path, pip: tuple[str, ...]) -> None:
        _uv(label, "venv", "--no-project", "--python", sys.executable, str(home))
        _uv(label, *pip, "--only-binary", ":all:", wanted, _ONNX[0], *spec.packages)

    return _environment(label, install, tell)


def is_installed(module: str) -> bool:
    """Whether this Python itself can run it."""
    return sys.version_info < (3, 12) and importlib.util.find_spec(module) is not None


def requirement(spec: str) -> str:
    """`1.7.0` becomes `mxnet==1.7.0.*`, since some releases exist only as post-releases."""
    match = _SPEC.fullmatch(spec.strip().lower())
    if match is None:
        raise PartcheckError(f"--mxnet {spec}: not a release. Write a version, as in 1.7.0 or mxnet-mkl==1.5.1.")
    return f"{match[1] or 'mxnet'}=={match[2]}{match[3] or '.*'}"


def _installed_release(name: str = "mxnet") -> str | None:
    from importlib import metadata

    return next((f"{name}=={found.version}.*" for found in metadata.distributions(name=name)), None)


def _managed(wanted: str, extra: str, tell: Callable[[str], None]) -> Path:
    label = wanted.removesuffix(".*") + f"+{extra}" * bool(extra)

    def install(home: Path, pip: tuple[str, ...]) -> None:
        # A user's own Python 3.10 is as good as a fetched 3.11.
        base = sys.executable if sys.version_info < (3, 12) else _PYTHON
        _uv(label, "venv", "--no-project", "--python", base, str(home))
        _uv(label, *pip, "--no-deps", "--only-binary", ":all:", wanted, *[_GLUONCV] * (extra == "gluoncv"))
        _uv(label, *pip, *_COMPANIONS, *{"gluoncv": _GLUONCV_COMPANIONS, "onnx": _ONNX}.get(extra, ()))
        _require_numpy(label, home)
        _mend_syntax(home)

    return _environment(label, install, tell)


def _environment(label: str, install: Callable[[Path, tuple[str, ...]], None], tell: Callable[[str], None]) -> Path:
    """Returns the Python of an environment in the cache, which `install` fills on first use."""
    home = cache_folder("builds") / label.replace("==", "-")
    python, complete = home / "bin" / "python", home / "complete"
    if complete.exists() and python.exists():
        return python

    from filelock import FileLock

    tell(f"waiting for another command that is installing {label} (it holds {home}.lock)")
    with FileLock(f"{home}.lock"):
        if not (complete.exists() and python.exists()):
            tell(f"installing {label} into {home}, once")
            shutil.rmtree(home, ignore_errors=True)
            try:
                install(home, ("pip", "install", "--python", str(python), "--compile-bytecode"))
            except BaseException:
                shutil.rmtree(home, ignore_errors=True)
                raise
            complete.touch()
    return python


def _require_numpy(label: str, home: Path) -> None:
    """One project's settings must not spoil a build that all projects share."""
    if not any(home.glob(f"lib/*/site-packages/numpy-{_NUMPY}.dist-info")):
        raise PartcheckError(
            f"{label} needs numpy {_NUMPY}, which your uv settings override. "
            "Run once from a folder without that uv.toml or pyproject.toml, or with UV_NO_CONFIG=1."
        )


def _mend_syntax(home: Path) -> None:
    """1.2 has a `yield` in a comprehension, which Python has refused since 3.8. A generator does the same."""
    for source in home.glob("lib/*/site-packages/mxnet/gluon/data/dataloader.py"):
        text = source.read_text(encoding="utf-8")
        mended = re.sub(r"lambda: \[\(yield (.*)\)(\s+for .*)\]", r"lambda: (\1\2)", text)
        if mended != text:
            source.unlink()  # It is a hard link into uv's own cache.
            source.write_text(mended, encoding="utf-8")


def _uv(label: str, *arguments: str) -> None:
    from uv import find_uv_bin

    command = [find_uv_bin(), "--quiet", "--color", "never", *arguments]
    # From the user's folder, whose uv.toml counts.
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        instead = "run `pip install onnx onnxruntime`" if label.endswith("+onnx") else "use --python"
        raise PartcheckError(
            f"{label} could not be installed: {' '.join(done.stderr.split())[-400:]} "
            f"Check the version and the network, and that uv can find or fetch Python {_PYTHON}; or {instead}."
        )
