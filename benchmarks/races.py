"""Counts how often a plain script shows MXNet's race under `default`, and how often `verify` reports it.

python benchmarks/races.py [MODEL] [--runs N]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import partcheck

PLAIN = Path(__file__).parent.parent / "examples" / "plain_race.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="yolo3_mobilenet0.25_voc")
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        prefix, shape = f"{folder}/model", "data=1,3,224,224"
        export = [sys.executable, "-m", "partcheck", "zoo", "export", arguments.model, "--shape", shape, "-o", prefix]
        subprocess.run(export, check=True, capture_output=True)
        plain = reported = 0
        for run in range(1, arguments.runs + 1):
            plain += subprocess.run([sys.executable, PLAIN, prefix], capture_output=True).returncode != 0
            reported += any(finding.runs for finding in partcheck.verify(prefix, shape=shape).findings)
            print(
                f"of {run} runs: the plain script shows it in {plain}, and verify reports it in {reported}", flush=True
            )


if __name__ == "__main__":
    main()
