"""Tells a machine that ran short of space, memory or handles from a fault in what it was running."""

from __future__ import annotations

import errno
import re
import resource
import tempfile
from contextlib import suppress
from pathlib import Path

from partcheck.errors import MachineError, OverloadError, PartcheckError
from partcheck.runtime.cache import cache_home
from partcheck.runtime.failure import CRAMPED, Failure

_NO_SPACE = re.compile(r"No space left on device|Disk quota exceeded")
_REFUSED = "std: ?:bad_alloc|Failed to allocate CPU Memory|AlignedMallocPitch failed"
# How the system, Python, MXNet and its libraries say it; what that means; and the fix.
_SHORTAGES = (
    (r"Too many open files", "The machine ran out of file handles", "Raise `ulimit -n`"),
    (
        rf"^\w*MemoryError(?=:)|{_REFUSED}|Cannot allocate memory|[Oo]ut of memory"
        r"|Memory allocation (still )?failed|cannot allocate memory for thread"
        rf"|killed by SIGKILL|^(ImportError|OSError): .*failed to map segment|{CRAMPED}",
        "The machine ran out of memory",
        "Free some, raise `ulimit -v` or the container's limit, or use smaller inputs",
    ),
    (
        r"can't start new thread|Thread creation failed|Resource temporarily unavailable",
        "The machine could not start another thread or process",
        "Raise `ulimit -u` and `ulimit -v`",
    ),
)
# More than the log of a job, which is deleted before the disk is tried.
_PROBE_BYTES = 1 << 16


def shortage(output: str, scratch: Path, is_greedy: bool = False) -> MachineError | None:
    """The error to raise if the failure that printed `output` was the machine's. On a full disk, any is.

    `is_greedy` says that memory which was refused is the job's own fault.
    """
    output = re.sub(_REFUSED, "", output) if is_greedy else output
    if re.search("File too large|killed by SIGXFSZ", output) or _is_at_size_limit(scratch):
        return MachineError(
            f"A file in {scratch.parent} outgrew the limit on a file's size. "
            "Raise `ulimit -f`, or set TMPDIR to a folder on another file system."
        )
    for signs, problem, fix in _SHORTAGES:
        if sign := re.search(signs, output, re.MULTILINE):
            return OverloadError(f"{problem} ({sign[0]}). {fix}.")
    refusal, sign = _refusal(scratch), _NO_SPACE.search(output)
    if refusal:
        return _full(scratch.parent, refusal, "TMPDIR")
    if sign and _refusal(cache_home()):
        return _full(cache_home(), sign[0], "PARTCHECK_CACHE")
    return _full(scratch.parent, sign[0], "TMPDIR") if sign else None  # Another job has freed its files since.


def host_shortage(error: BaseException | None, scratch: Path) -> MachineError | None:
    """The same for an exception of this process."""
    # Some are reworded on their way up, as if a user's file were to blame.
    while isinstance(error, PartcheckError) and not isinstance(error, MachineError):
        error = error.__context__
        if isinstance(error, OSError) and error.errno not in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            return None
    if not isinstance(error, OSError | MemoryError | RuntimeError | ImportError):
        return None
    return shortage(f"{type(error).__name__}: {error}", scratch)


def refuses_only_the_absurd(pid: int) -> bool:
    """With no limit set, Linux grants this process any request that is not larger than all its memory."""
    with suppress(OSError):
        limits = {resource.prlimit(pid, kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)}
        return limits == {resource.RLIM_INFINITY} and Path("/proc/sys/vm/overcommit_memory").read_text() != "2\n"
    return False


def no_bfloat16(failure: Failure) -> MachineError:
    """`failure` is that of the simplest layer in bfloat16."""
    return MachineError(
        f"The model computes in bfloat16, which this build cannot run on this processor ({failure.line}). "
        "Use a build with oneDNN (MKLDNN), on a CPU with AVX-512 (avx512bw) that DNNL_MAX_CPU_ISA does not cap."
    )


def new_scratch() -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix="partcheck-"))
    except OSError as error:
        raise MachineError(
            f"No temporary folder can be made ({error}). Set TMPDIR to a folder with room, and check `ulimit -a`."
        ) from None


def _is_at_size_limit(scratch: Path) -> bool:
    """Says whether a write was cut short there. Libraries report that in words of their own, or not at all."""
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit == resource.RLIM_INFINITY:
        return False
    for path in scratch.rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file() and path.stat().st_size >= limit:
                return True
    return False


def _full(folder: Path, sign: str, variable: str) -> MachineError:
    return OverloadError(f"{folder} is full ({sign}). Free some space, or set {variable} to another folder.")


def _refusal(folder: Path) -> str | None:
    """Why the folder takes no more, if it is full. Only a write shows a quota."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(_PROBE_BYTES))
    except OSError as error:
        return error.strerror if error.errno in (errno.ENOSPC, errno.EDQUOT) else None
    return None
