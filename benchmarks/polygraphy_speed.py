"""Times partcheck against Polygraphy on ONNX Runtime's CPU provider: a check of MiniLM, and a fault among 860 nodes.

python benchmarks/polygraphy_speed.py MINILM.onnx [--tool PATH] [--repeats N]

PATH is Polygraphy, installed with onnxruntime and onnx_graphsurgeon.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import onnx
import onnx.parser
from providers import partcheck, timed

from partcheck.privacy import NO_TELEMETRY

# The check that a user writes for `debug reduce`.
CHECK = """
import sys, numpy, onnxruntime
plain = onnxruntime.SessionOptions()
plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
sessions = [onnxruntime.InferenceSession("polygraphy_debug.onnx", options) for options in (None, plain)]
data = {each.name: numpy.random.randn(*each.shape).astype("float32") for each in sessions[0].get_inputs()}
sys.exit(not all(numpy.allclose(*pair, 1e-3, 1e-3) for pair in zip(*(each.run(None, data) for each in sessions))))
"""


def chain(path: Path) -> None:
    """Writes 860 nodes. ONNX Runtime 1.32 is wrong about one: a layer norm on axis 1 that follows an Add."""
    step = "p{0} = MatMul(t{0}, w) a{0} = Add(p{0}, b) s{0} = Sin(a{0}) t{1} = Add(s{0}, t{0}) "
    guilty = "p{0} = Sin(t{0}) a{0} = Cos(t{0}) s{0} = Add(p{0}, a{0}) t{1} = LayerNormalization<axis=1>(s{0}, b, b) "
    steps = "".join((guilty if number == 150 else step).format(number, number + 1) for number in range(215))
    constants = "<float[2,2] w = {0.05,-0.04,0.03,0.06}, float[2] b = {0.1,-0.2}>"
    head = '<ir_version: 8, opset_import: ["" : 17]> g (float[2,3,2] t0) => (float[2,3,2] t215)'
    onnx.save(onnx.shape_inference.infer_shapes(onnx.parser.parse_model(f"{head} {constants} {{ {steps} }}")), path)


def checking(tool: str, model: Path) -> float:
    names = [each.name for each in onnx.load(model).graph.input]
    shapes = [word for name in names for word in ("--shape", f"{name}=2,16")]
    report, ours = partcheck("verify", model, "--backend", "CPU", *shapes)
    inputs = ["--input-shapes", *(f"{name}:[2,16]" for name in names), "--val-range", "[0,1]"]
    done, theirs = timed(tool, "run", model, "--onnxrt", "--onnxrt", *inputs)
    assert report["verdict"] == "equivalent" and not done.returncode
    return ours / theirs


def locating(tool: str, folder: Path) -> float:
    chain(folder / "chain.onnx")
    (folder / "check.py").write_text(CHECK)
    report, ours = partcheck("verify", "chain.onnx", "--backend", "CPU", folder=folder)
    check = ["--check", sys.executable, "check.py"]
    _, theirs = timed(tool, "debug", "reduce", "chain.onnx", "-o", "reduced.onnx", *check, folder=folder)
    left = len(onnx.load(folder / "reduced.onnx").graph.node)
    print(f"partcheck names {[each['nodes'] for each in report['findings']]}, and Polygraphy leaves {left} nodes")
    return ours / theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("minilm", type=Path)
    parser.add_argument("--tool", default="polygraphy")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.update(NO_TELEMETRY)
    tool, rounds = arguments.tool, range(arguments.repeats)
    print(f"MiniLM, against polygraphy run: time {median(checking(tool, arguments.minilm) for _ in rounds):.2f}")
    with tempfile.TemporaryDirectory() as folder:
        print(f"860 nodes, against debug reduce: time {median(locating(tool, Path(folder)) for _ in rounds):.2f}")


if __name__ == "__main__":
    main()
