"""Exports GluonCV models to ONNX, and has a script without partcheck confirm each file on other data.

python benchmarks/onnx_zoo.py [NAME:SIDE ...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from partcheck.commands.export import export
from partcheck.commands.zoo_export import export_model
from partcheck.options import Options
from partcheck.runtime.session import Session

PLAIN_SCRIPT = Path(__file__).parents[1] / "examples" / "plain_onnx.py"
MODELS = """
    ssd_512_mobilenet1.0_voc:256 yolo3_mobilenet1.0_voc:160 center_net_resnet18_v1b_voc:128
    faster_rcnn_resnet50_v1b_voc:96
    resnet18_v1:64 resnet18_v2:64 resnet34_v1b:64 resnet50_v1d_0.11:64 resnext50_32x4d:64 se_resnet18_v1:64
    resnest14:64 mobilenet0.25:64 mobilenetv2_0.5:64 mobilenetv3_small:64 squeezenet1.0:224 squeezenet1.1:224
    googlenet:224 darknet53:64 hrnet_w18_small_v1_c:64 cifar_resnet20_v1:32 cifar_resnet20_v2:32
    cifar_wideresnet16_10:32 dla34:224 fcn_resnet50_ade:64
""".split()


def row(session: Session, name: str, side: int, folder: Path) -> str:
    prefix, file = str(folder / "model"), folder / "model.onnx"
    options = Options(shape={"data": (1, 3, side, side)})
    export_model(session, name, prefix, options)
    report = export(session, prefix, file, False, options)
    if report.verdict != "equivalent":
        return f"{report.verdict}: {[*(finding.message for finding in report.findings), *report.doubts]}"
    plain = subprocess.run([sys.executable, PLAIN_SCRIPT, prefix, file], capture_output=True, text=True)
    batch = "free" if "which takes" in report.remarks[-1] else "fixed"
    return f"verified | {batch} batch | {'NOT ' * bool(plain.returncode)}confirmed | {plain.stdout.strip()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    for name, side in (each.split(":") for each in parser.parse_args().models):
        with Session() as session, tempfile.TemporaryDirectory() as folder:
            print(f"{name} | {side} | {row(session, name, int(side), Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
