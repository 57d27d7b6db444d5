"""Times the check of a quantised SSD, as a share of quantising it and running both models by hand.

python benchmarks/quantised_speed.py [--side 512] [--repeats 3]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from footprint import measure
from speed import HERE, PARTCHECK, SSD


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    shape, times, cpu_times = ("--shape", f"data=1,3,{arguments.side},{arguments.side}"), [], []
    with tempfile.TemporaryDirectory() as folder:
        prefix = str(Path(folder, SSD))
        subprocess.run([*PARTCHECK, "zoo", "export", SSD, *shape, "-o", prefix], check=True, capture_output=True)
        for number in range(arguments.repeats):
            env = {**os.environ, "PARTCHECK_CACHE": str(Path(folder, f"cache{number}"))}
            script = measure(
                [sys.executable, str(HERE / "quantised_baseline.py"), prefix, str(arguments.side)], env, False
            )
            ours = measure([*PARTCHECK, "verify", prefix, *shape, "--backend", "MKLDNN_QUANTIZE"], env, False)
            if script.status or ours.status:
                raise SystemExit(f"cannot be measured: the script exits {script.status}, and partcheck {ours.status}")
            times.append(ours.seconds / script.seconds)
            # A busy machine disturbs this less.
            cpu_times.append(ours.cpu_seconds / script.cpu_seconds)
            print(
                f"time {ours.seconds:.1f} s for {script.seconds:.1f}; "
                f"CPU time {ours.cpu_seconds:.1f} s for {script.cpu_seconds:.1f}"
            )
    print(f"medians: time {median(times):.2f}, CPU time {median(cpu_times):.2f}")


if __name__ == "__main__":
    main()
