"""Runs a script in a fresh process of this worker's Python."""

from __future__ import annotations

import subprocess
import sys

from partcheck.protocol.jobs import RunScript
from partcheck.worker import progress


def run_script(job: RunScript) -> int:
    progress.stage("script")
    return subprocess.run([sys.executable, *job.arguments], stdin=subprocess.DEVNULL).returncode
