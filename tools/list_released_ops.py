"""Rewrites the list of op names that any release knows: python tools/list_released_ops.py"""

from pathlib import Path

from release_runner import RELEASES

import partcheck.runtime
from partcheck.commands.setups import open_framework
from partcheck.options import Options
from partcheck.runtime.session import Session

BUILDS = (*RELEASES, "mxnet-mkl==1.4.1", "mxnet-mkl==1.5.1")

if __name__ == "__main__":
    with Session(tell=print) as session:
        names = {name for build in BUILDS for name in open_framework(session, Options(mxnet=build)).build.ops}
    forward = sorted(name for name in names if "backward" not in name)
    Path(partcheck.runtime.__file__).with_name("released_ops.txt").write_text("\n".join(forward) + "\n")
