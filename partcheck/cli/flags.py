"""Options, spelled the same wherever they apply. `partcheck.options` checks their values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from click import IntRange, option

Decorator = Callable[[Any], Any]


def group(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def repeatable(flag: str, metavar: str, text: str) -> Decorator:
    return option(flag, metavar=metavar, multiple=True, help=text)


shape = repeatable("--shape", "NAME=1,3,224,224", "The shape of a data input.")
input_file = repeatable("--input", "NAME=FILE", "Data from a .npy, .npz or NDArray file, or a picture.")
seed = option("--seed", type=int, help="The seed for synthesised weights and data.")
json = option("--json", metavar="F", help="Write the report as JSON; - prints it alone.")
jobs = option("--jobs", type=IntRange(min=1), metavar="N", help="Jobs at once on this machine.  [default: one a core]")
scheduler = option("--scheduler", metavar="ADDRESS", help="Run the jobs on this dask.distributed cluster.")
time = option("--time", type=float, metavar="S", help="Stop after about this many seconds.")

backend = group(
    option("--backend", metavar="NAME", help="default, MKLDNN, or any that the build or a library registers."),
    repeatable(
        "--route",
        "R",
        "How to apply the backend: bind, bind-arrays, symbol, optimize_for, gluon or gluon-static.",
    ),
    repeatable("--library", "F.so", "An extension library to load."),
    repeatable("--backend-option", "K=V", "An option for an extension backend, or for a provider."),
    repeatable("--then", "NAME", "A further backend or graph pass, applied to the result. Repeatable, in order."),
    repeatable(
        "--quantize", "K=V", "How a …_QUANTIZE backend quantises, in MXNet's words.  [default: calib_mode=naive]"
    ),
)
op_list = group(
    repeatable("--ops", "A,B", "The ops that the backend may take."),
    option("--ops-file", metavar="F", help="A file that lists the ops that the backend may take."),
)
edges = option(
    "--edges/--no-edges", default=None, help="Also try edge cases: extreme values and odd sizes.  [default: on]"
)
effort = option(
    "--effort", metavar="quick|normal|thorough", help="How much of what is optional gets checked.  [default: normal]"
)
fixed_shape = option("--fixed-shape", is_flag=True, help="The candidate is only used at the stated shapes.")
scope = group(
    option("--static", is_flag=True, help="Check names, shapes and dtypes only, with no forward pass."),
    repeatable("--scenario", "S", "Also check new-weights, second-executor, reshape, train, reload, or all."),
    edges,
    effort,
    option("--frozen-weights", is_flag=True, help="By design, an executor keeps the weights of its first pass."),
    fixed_shape,
    option("--repeat", type=int, metavar="N", help="Run the passes at least N times, to catch a race."),
    option("--grad", is_flag=True, help="Also check a training step: auxiliary states and gradients."),
    option("--output-grad", metavar="F", help="For --grad: the gradient of each output. By default, seeded noise."),
    repeatable("--grad-req", "[NAME=]write|add|null", "For --grad: how gradients are stored.  [default: try each]"),
    repeatable("--allow-interface-change", "PATTERN", "Inputs that the backend absorbs, adds or rewrites on purpose."),
)
tolerance = group(
    option(
        "--precision", metavar="float16|bfloat16|float32", help="The backend computes in less precision, on purpose."
    ),
    repeatable("--accuracy", "OP=E", "This operator's kernel is approximate, to E of its result's largest magnitude."),
    option(
        "--rtol", type=float, help="A fixed relative tolerance. By default, partcheck measures what rounding explains."
    ),
    option("--atol", type=float, help="A fixed absolute tolerance. See --rtol."),
)
outputs = repeatable("--outputs", "A,B", "Cut the model at these tensors first. `inspect` lists them.")
free = repeatable(
    "--free", "NAME=AXIS,…", "The axes to leave free.  [default: all that the model takes at other lengths]"
)
data = group(
    outputs,
    option("--params", metavar="F", help="Weights. By default those beside the model, or else synthesised."),
    shape,
    repeatable("--dtype", "NAME=float16", "The dtype of an input."),
    input_file,
    repeatable("--range", "NAME=LO,HI", "The values that a data input can hold. Synthetic data stays within them."),
)
build = group(
    option("--mxnet", metavar="SPEC", help="A released wheel, such as 1.7.0 or mxnet-mkl==1.5.1. Installed once."),
    option("--python", metavar="PATH", help="The Python that imports your own build."),
    repeatable("--env", "K=V", "An environment variable for MXNet."),
    option("--device", metavar="cpu|gpu", help="Where to run."),
    seed,
    option(
        "--timeout",
        type=float,
        metavar="S",
        help="The time limit in seconds.  [default: 120 for a bind, and from 60 for a pass]",
    ),
    option(
        "--import",
        "import_",
        metavar="MODULE|F.py",
        multiple=True,
        help="Python to run first on both sides, such as a CustomOp's registration.",
    ),
)
onnxruntime = group(
    option(
        "--onnxruntime", metavar="SPEC", help="For an ONNX model: a released wheel, such as 1.27.0. Installed once."
    ),
    option("--with", "with_", metavar="PACKAGE", multiple=True, help="A further package for it, such as a plugin's."),
)
samples = option(
    "--samples", type=int, metavar="N", help="If --input is a folder or a glob, try its first N files.  [default: all]"
)


def _by_side(**metavars: str) -> Decorator:
    return group(
        *(
            option(f"--{side}-{flag}", metavar=metavar, multiple=flag == "env", help=f"--{flag}, for the {side} alone.")
            for side in ("reference", "candidate")
            for flag, metavar in metavars.items()
        )
    )


builds_by_side = _by_side(mxnet="SPEC", python="PATH", env="K=V", device="D")
sides = group(builds_by_side, _by_side(params="F"))
provider = option("--provider", metavar="NAME", help="ONNX Runtime's execution provider.  [default: CPU]")
opset = option("--opset", type=int, metavar="N", help="The ONNX opset to export to.  [default: 13]")
onnx = group(
    option("--export", metavar="onnx", help="The candidate is what MXNet's own exporter writes."), opset, provider
)
save = option("--save", metavar="DIR", help="For each wrong value, write the inputs of its nodes and both results.")
reports = group(
    json,
    option("--junit", metavar="F", help="Write the report as JUnit XML."),
    option("--markdown", metavar="F", help="Write a summary in Markdown."),
    option("--html", metavar="F", help="Write the report as one page that works offline."),
    option("-v", "--verbose", is_flag=True, help="Show each step, and all that MXNet and the backend print."),
    option("--log", metavar="F", help="Write down what -v shows."),
)
