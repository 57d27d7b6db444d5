"""Rewrites the list of op names that any release knows: python tools/list_released_ops.py"""

from pathlib import Path

import partcheck.runtime
from partcheck.commands.setups import open_framework
from partcheck.options import Options
from partcheck.runtime.session import Session

RELEASES = (
    *("1.0.0", "1.1.0", "1.2.1", "1.3.1", "1.4.1", "1.5.1", "1.6.0", "1.7.0", "1.8.0", "1.9.1", "2.0.0b1"),
    *("mxnet-mkl==1.4.1", "mxnet-mkl==1.5.1"),
)

if __name__ == "__main__":
    with Session(tell=print) as session:
        names = {name for release in RELEASES for name in open_framework(session, Options(mxnet=release)).build.ops}
    forward = sorted(name for name in names if "backward" not in name)
    Path(partcheck.runtime.__file__).with_name("released_ops.txt").write_text("\n".join(forward) + "\n")
