"""How a job went wrong, boiled down from MXNet's output to the one line that tells."""

from __future__ import annotations

import re
import resource
import signal
from dataclasses import dataclass, field
from typing import Literal

from partcheck.protocol.channel import TRACEBACK

_NOISE = re.compile(
    r"Stack trace|\[bt\]|Traceback|File \"|raise |legacy_json_util|start to execute|MXNET_SUBGRAPH_BACKEND=|"
    r"simple_bind error|^[\w.*]+: \(.*\)$|^\W*$|terminate called|A fatal error occurred|while (running|inferring) node"
)
_TELLING = re.compile(r"Error in operator|Check failed|what\(\):|Error:")
_PREFIXES = re.compile(
    r"\[\d\d:\d\d:\d\d\] \S+:\d+: |^(mxnet\.base\.)?(MXNetError|RuntimeError): |what\(\):\s*|MXNetError: "
)
# MXNet's own log lines, and Python's warnings.
_ROUTINE = re.compile(r"\[\d\d:\d\d:\d\d\] (\.\./|/work/\S*?/)?src/\S+:\d+: |\S+\.py:\d+: \w*Warning|\s*$")
# MXNet prints the exception of a CustomOp, and raises only the text of its own failed check.
_CUSTOM_OP = re.compile(r"^Error in (\S+): Traceback .*\n(?: .*\n)+(.+)", re.MULTILINE)
_MOST_LINES, _LONGEST_LINE = 24, 240
CRAMPED = "a crash close to the limit on address space"
_PACKAGES = {
    "libgomp": "libgomp1",
    "libquadmath": "libquadmath0",
    "libGL": "libgl1",
    "libgthread-2.0": "libglib2.0-0",
    "libglib-2.0": "libglib2.0-0",
}


@dataclass(frozen=True)
class Failure:
    kind: Literal["error", "crash", "hang"]
    stage: str
    line: str
    #: How many stages the job had completed.
    progress: int = 0
    #: The node that it was at, if that is known and the line does not say.
    node: str = ""
    #: What the backend printed, and the native backtrace of a crash.
    words: tuple[str, ...] = field(default=(), compare=False, repr=False)
    #: All that it said.
    output: str = field(default="", compare=False, repr=False)

    @property
    def where(self) -> str:
        return f", at {self.node}" if self.node else ""

    def __str__(self) -> str:
        return f"{self.kind} in {self.stage}: {self.line}"


def raised(stage: str, text: str, log: str) -> Failure:
    custom = _CUSTOM_OP.findall(log.partition(TRACEBACK)[0]) if "CustomOp" in text else None
    line = "{} raised {}".format(*custom[-1])[:400] if custom else telling_line(text)
    node = re.search(r"while running node .*", text)
    inferred = re.search(r"while inferring node (.*)", text)
    return Failure(
        "error",
        stage,
        line + (f" ({node[0]})" if node else ""),
        node=inferred[1] if inferred else "",
        output=text,
    )


def exited(stage: str, status: int, log: str, was_cramped: bool) -> Failure:
    how = f"killed by {signal.Signals(-status).name}" if -status in set(signal.Signals) else f"exit status {status}"
    last_words = "\n".join(line for line in log.splitlines() if _TELLING.search(line) or "Segmentation" in line)
    line = f"{how}: {telling_line(last_words)}" if last_words else how
    return Failure("crash", stage, line, output=f"{log}\n{how}\n{CRAMPED if was_cramped else ''}")


def own_words(log: str) -> tuple[str, ...]:
    """The last lines of a job's log that are neither routine nor partcheck's."""
    lines = [
        line.rstrip()[:_LONGEST_LINE] for line in log.partition(TRACEBACK)[0].splitlines() if not _ROUTINE.match(line)
    ]
    return tuple(dict.fromkeys(lines))[-_MOST_LINES:]


def telling_line(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if not _NOISE.search(line.strip())]
    telling = [line for line in lines if _TELLING.search(line)] or lines or ["no message"]
    return " ".join(_PREFIXES.sub("", telling[-1]).split()).rstrip(" :")[:400]


def import_advice(text: str) -> str:
    """What to do about a build that cannot be imported."""
    missing = re.search(r"(lib[\w.+-]+?)\.so[.\d]*: cannot open shared object file", text)
    if missing and missing[1] in _PACKAGES:
        return f"Install the system package {_PACKAGES[missing[1]]}, as in `apt-get install {_PACKAGES[missing[1]]}`."
    if missing and re.match("lib(cu|nccl|nv)", missing[1]):
        return (
            f"{missing[1]} is a library of NVIDIA's, which no MXNet wheel includes. Install the CUDA toolkit, cuDNN "
            "and NCCL for this build's CUDA version, and add their folders to LD_LIBRARY_PATH with --env."
        )
    if missing:
        return f"Install the system package that holds {missing[1]}, or add its folder to LD_LIBRARY_PATH with --env."
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY and not text.strip():
        return "It may lack memory: raise `ulimit -v`."
    return "It needs Python 3.7 or later, MXNet, and numpy 1.17 to 1.23."
