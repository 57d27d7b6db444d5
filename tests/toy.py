"""The example extension backend, and a graph on which each of its faults shows."""

import importlib.util
import subprocess
from pathlib import Path

from partcheck.ir.builder import Builder

EXAMPLES = Path(__file__).parent.parent / "examples"
#: The two regions that the backend makes of `toy_net`. It does not take `wave`, which lies between them.
FIRST = ("hidden", "leaky")
SECOND = ("centred", "squashed", "scores")


def mxnet_folder() -> Path:
    return Path(importlib.util.find_spec("mxnet").origin).parent


def compile_toy(folder, fault=None) -> Path:
    """Writes `folder`/libtoy.so, over any earlier one. `fault` becomes the default of the option."""
    mxnet = mxnet_folder()
    gxx = ["g++", "-std=c++11", "-fPIC", f"-I{mxnet / 'include'}"]
    api, library = Path(folder, "lib_api.o"), Path(folder, "libtoy.so")
    if not api.exists():
        subprocess.run([*gxx, "-c", mxnet / "src" / "lib_api.cc", "-o", api], check=True)
    default = [f'-DTOY_FAULT="{fault}"'] if fault else []
    subprocess.run([*gxx, "-shared", *default, EXAMPLES / "toy_backend.cc", api, "-o", library], check=True)
    return library


def toy_net():
    """Its inputs carry their shapes, so a check needs none."""
    b = Builder()
    hidden = b.op("FullyConnected", "hidden", b.var("data", __shape__=(4, 16)), num_hidden=8)
    wave = b.op("sin", "wave", b.op("LeakyReLU", "leaky", hidden, act_type="leaky", slope=0.1))
    # The operands have one shape, and their names sort against their order.
    centred = b.op("elemwise_sub", "centred", wave, b.var("offset", __shape__=(4, 8)))
    squashed = b.op("Activation", "squashed", centred, act_type="tanh")
    return b.graph(b.op("FullyConnected", "scores", squashed, num_hidden=5))
