"""Counts the silent defects of docs/mxnet-faults.md that partcheck catches from the symbol alone.

python benchmarks/known_defects.py [NAME ...]                 all of them, or those that you name
python benchmarks/known_defects.py [NAME ...] --folder DIR    keep the symbols, so that the commands can be repeated

A symbol declares the shapes and dtypes of its data, and comes with no data and no weights. The options only say what
is to be checked: the exporter, a backend and its settings, or the plain kernels.

A defect is "caught" by exit 1 and "doubted" by exit 3. After exit 0 it is "assumed" if the report assumes anything, and
else "passed". Read whether the assumption covers it. Exits 0 if all that inference can show are caught or assumed.
"""

import argparse
import inspect
import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from textwrap import shorten
from typing import Any

from partcheck.commands.compare import compare
from partcheck.commands.verify import verify
from partcheck.options import CompareOptions, Options
from partcheck.runtime.session import Session

ROOT = Path(__file__).parents[1]
#: No inference pass can show these.
NEEDS = {"zero-gradients": "gradients", "dropout-removed": "training"}
OUTCOMES = {"different": "caught", "inconclusive": "doubted", "equivalent": "passed", "error": "error"}


def silent_defects() -> list[str]:
    return re.findall(r"^\| `([\w-]+)` \| silent", (ROOT / "docs" / "mxnet-faults.md").read_text(), re.MULTILINE)


def save_symbols(paths: dict[str, Path]) -> dict[str, Options]:
    """Writes each case's symbol, and returns the options that check it. It imports MXNet, so give it a process."""
    sys.path.insert(0, str(ROOT / "examples" / "mxnet_faults"))
    import cases

    def options(name: str) -> Options:
        run = cases.CASES[name].run
        if name in cases.EXPORTER:
            return CompareOptions(export="onnx", **getattr(run, "keywords", {}))
        if name in cases.KERNELS:
            return CompareOptions(reference_env={"MXNET_MKLDNN_ENABLED": "0"})
        if name in cases.MKLDNN:
            return Options(backend="MKLDNN")
        given = inspect.getclosurevars(run).nonlocals
        settings = {key: str(value) for key, value in given["options"].items()}
        if name in cases.DEFAULT:
            return Options(backend="default", ops=given["ops"], backend_option=settings)
        return Options(backend="MKLDNN_QUANTIZE", quantize={"quantize_mode": "full", **settings})

    for name, path in paths.items():
        path.write_text(json.dumps(_without_data(json.loads(cases.CASES[name].graph().tojson(False)))))
    return {name: options(name) for name in paths}


def _without_data(symbol: dict[str, Any]) -> dict[str, Any]:
    for node in symbol["nodes"]:
        if node.get("attrs", {}).pop("__values__", None):
            node["attrs"]["__dtype__"] = "0"
    return symbol


def check(session: Session, path: Path, options: Options) -> tuple[str, str]:
    """Returns the outcome, and the first finding or doubt. For a pass it returns what that assumes."""
    try:
        if isinstance(options, CompareOptions):
            report = compare(session, str(path), None, options)
        else:
            report = verify(session, str(path), options)
    except Exception as error:  # A bug in partcheck is a result too.
        return "error", f"{type(error).__name__}: {error}"
    if report.verdict == "equivalent":
        return ("assumed", "; ".join(report.assumes)) if report.assumes else ("passed", "it assumes nothing")
    said = [*(finding.message for finding in report.findings), *report.doubts, report.error or ""][0]
    return OUTCOMES[report.verdict], shorten(said, 160)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--folder", type=Path, help="keeps the symbols")
    parser.add_argument("--seed", type=int, default=0, help="for partcheck's weights and data")
    parser.add_argument("--effort", choices=["quick", "normal"], default="normal")
    arguments, silent, counts = parser.parse_args(), silent_defects(), Counter[str]()
    if unknown := [name for name in arguments.names if name not in silent]:
        parser.error(f"there is no silent defect {', '.join(unknown)}")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Workers are then forked, and need no import of their own.
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        paths = {name: folder / f"{name}-symbol.json" for name in arguments.names or silent}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            checks = pool.submit(save_symbols, paths).result()
        with Session() as session:
            for name, path in paths.items():
                options, start = checks[name].but(seed=arguments.seed, effort=arguments.effort), time.monotonic()
                outcome, said = check(session, path, options)
                counts[outcome] += name not in NEEDS
                mark = f"[needs {NEEDS[name]}]  " if name in NEEDS else ""
                print(f"{outcome:8} {name:22} {time.monotonic() - start:5.1f} s  {mark}{said}", flush=True)
                if arguments.folder and outcome != "caught":
                    print(
                        "   ",
                        options.command("compare" if isinstance(options, CompareOptions) else "verify", str(path)),
                    )
    told = ", ".join(f"{count} {outcome}" for outcome, count in (+counts).most_common())
    print(f"Of {counts.total()} defects that an inference pass can show: {told or 'none'}.")
    return int(counts["caught"] + counts["assumed"] < counts.total())


if __name__ == "__main__":
    sys.exit(main())
