"""Builds small models with GluonNLP, GluonTS and GluonCV, exports each, and verifies MKLDNN on it.

python benchmarks/library_models.py --python PATH [--folder DIR] [NAME ...]

PATH is a Python with mxnet 1.9.1, gluonnlp 0.10, gluonts 0.13 and gluoncv 0.10. It builds the symbols, with
library_builders.py. A plain script then checks each file at lengths that `export` did not try.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from partcheck.commands.export import export
from partcheck.commands.opening import open_adapted
from partcheck.commands.setups import open_framework
from partcheck.commands.verify import verify
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import save_checkpoint
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options, parse_options
from partcheck.results.report import Report
from partcheck.runtime.session import Session

HERE = Path(__file__).parent
MODELS = "bert transformer awd-lstm text-cnn deepar tft mq-cnn ssd yolo fcn pose".split()


def told(report: Report) -> str:
    return " ".join([report.verdict, *(finding.message for finding in report.findings[:1]), *report.doubts[:1]])[:400]


def row(session: Session, prefix: Path) -> str:
    plan = json.loads(prefix.with_suffix(".plan").read_text())
    options, file = parse_options(Options, plan["options"]), prefix.with_suffix(".onnx")
    feeds = Feeds(
        PreparedModel(open_framework(session, options), open_adapted(session, str(prefix), options), options.inputs)
    )
    save_checkpoint(str(prefix), feeds.model.graph, feeds.weights, feeds.model.aux)
    report = export(session, str(prefix), file, False, options)
    lines = [f"export: {told(report)}", *(remark for remark in report.remarks if remark.startswith(("The ", "Wrote")))]
    if report.verdict == "equivalent":
        script = [sys.executable, HERE.parent / "examples" / "plain_onnx.py", prefix, file, *plan["plain"].split()]
        done = subprocess.run(list(map(str, script)), capture_output=True, text=True)
        lines.append(f"plain script: exit {done.returncode}, {(done.stdout or done.stderr).strip()[-200:]}")
    checked = verify(session, str(prefix), options.but(backend="MKLDNN", route=("bind",)))
    return "\n  ".join([prefix.name, *lines, f"MKLDNN: {told(checked)}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--python", required=True)
    parser.add_argument("--folder", type=Path, help="keeps the models and the files")
    arguments = parser.parse_args()
    with Session() as session, tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        if lacking := [name for name in arguments.names if not (folder / f"{name}.plan").exists()]:
            subprocess.run(
                [arguments.python, "-W", "ignore", HERE / "library_builders.py", folder, *lacking], check=True
            )
        for name in arguments.names:
            try:
                print(row(session, folder / name), flush=True)
            except PartcheckError as error:
                print(f"{name}\n  error: {error}", flush=True)


if __name__ == "__main__":
    main()
