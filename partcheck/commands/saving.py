"""Puts the tensors of each fault into the folder that --save names."""

from __future__ import annotations

import re
from collections.abc import Hashable
from pathlib import Path

from partcheck.formats import files, own_folder
from partcheck.options import Options
from partcheck.results import causes
from partcheck.results.finding import Finding

_FILES = ("inputs.npz", "expected.npz", "got.npz")


def require_savable(options: Options) -> None:
    """Raises, before any work, if saving could fail or could replace an input or a file of the user's."""
    if not options.save:
        return
    folder, read = Path(options.save), list(options.files())
    own_folder.require_own(folder, (), "--save")
    for home in folder.glob("[0-9][0-9]*"):
        if re.fullmatch(r"\d+-\w+|\d\d", home.name):
            own_folder.require_own(home, _FILES, "--save")
            for name in _FILES:
                files.require_writable(home / name, keep=read)


def with_saved_tensors(findings: list[Finding], folder: Path) -> list[Finding]:
    """Gives each fault one folder, whatever the routes that show it."""
    homes: dict[Hashable, str] = {}
    for number, (first, *_) in enumerate(causes.grouped(findings), 1):
        if first.saved:
            node = re.findall(r"[A-Za-z0-9_]{1,60}", "".join(first.nodes[-1:]))[:1]
            home = folder / "-".join([f"{number:02}", *node])
            own_folder.publish(Path(first.saved), home, "--save")
            homes[causes.occurrence(first)] = str(home)
    return [each.but(saved=homes.get(causes.occurrence(each), "")) for each in findings]
