"""Shapes, ranges, op lists and commands, as people type them."""

from __future__ import annotations

import math
import re
import shlex
from pathlib import Path

from partcheck.errors import PartcheckError
from partcheck.formats import files

_NAME = re.compile(r"[A-Za-z_][\w.]*")
_PYTHON_STRING = re.compile(r"""\b[ub]?(["'])(.*?)\1|(["'])(.*?)\3""")


def split_pair(option: str, text: str) -> tuple[str, str]:
    """NAME=VALUE. Without a "=", all of it is the value."""
    # An input's name may hold a "=", and these values never do.
    is_plain = option in ("shape", "dtype", "range", "grad_req") or "=" not in text
    name, _, value = text.rpartition("=") if is_plain else text.partition("=")
    return name.strip(), value.strip()


def parse_shape(text: str) -> tuple[int, ...]:
    """Reads `1,3,224,224`, `1x3x224x224`, `(1, 3, 224, 224)` or `[1 3 224 224]`."""
    words = re.split(r"\s*[,xX×*]\s*|\s+", text.strip().strip("()[]").strip().rstrip(","))
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,18}L?", word) for word in words):
        raise PartcheckError(f"{text!r} is not a shape. Write positive whole numbers, as in 1,3,224,224.")
    return tuple(int(word.rstrip("L")) for word in words)


def parse_axes(text: str) -> tuple[int, ...]:
    words = re.split(r"\s*,\s*|\s+", text.strip().strip("()[]").strip().rstrip(","))
    if not all(re.fullmatch(r"-?[0-9]{1,2}", word) for word in words):
        raise PartcheckError(f"{text!r} is not a list of axes. Write their numbers, as in 0,2,3.")
    return tuple(map(int, words))


def parse_op_list(text: str, source: str) -> tuple[str, ...]:
    """Reads names by line, comma or space, with `#` comments, or a list pasted from Python source."""
    code = re.sub(r"#.*", "", text.replace("\r", "\n"))
    if "[" in code or "=" in code:
        quoted = [match[2] or match[4] for match in _PYTHON_STRING.finditer(code)]
        code = " ".join(filter(None, quoted)) or code.rpartition("=")[2]
    names = [word for word in re.split(r"""[\s,;"'()\[\]{}]+""", code) if word]
    for name in names:
        if not _NAME.fullmatch(name):
            raise PartcheckError(f"{source}: {name[:60]!r} is not an operator name. Separate names by lines or commas.")
    if not names:
        raise PartcheckError(f"{source}: the op list is empty. Name at least one operator.")
    return tuple(dict.fromkeys(names))


def read_op_list(path: Path) -> tuple[str, ...]:
    return parse_op_list(files.read_text(path), str(path))


def shell_word(word: str) -> str:
    """Quoted for any POSIX shell. A byte that is not UTF-8 cannot be printed, so printf makes it."""
    return files.RAW_BYTE.sub(lambda byte: f"""'"$(printf '\\{ord(byte[0]) & 0xFF:o}')"'""", shlex.quote(word))


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise PartcheckError(f"{text!r} is not a number. Write one such as 1e-4.") from None


def parse_range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.strip("()[] ").split(","))
    except ValueError:
        low = high = math.nan
    if not low < high:
        raise PartcheckError(
            f"{text!r} is not a range. Write the lowest and the highest value, as in --range data=0,255."
        )
    return low, high
