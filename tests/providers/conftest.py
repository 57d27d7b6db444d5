import itertools
import os
import subprocess

import onnx
import onnx.parser
import pytest
from toy import EXAMPLES

from partcheck.commands.verify import verify
from partcheck.options import Options, parse_options


@pytest.fixture
def written(tmp_path):
    """Writes a graph that is given in ONNX's text syntax, and returns its file."""
    numbers = itertools.count()

    def written(text, opset=17, **saving):
        path = tmp_path / f"model{next(numbers)}.onnx"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {text}'), path, **saving)
        return str(path)

    return written


@pytest.fixture
def on_provider(session, written):
    def on_provider(text, backend="CPU", opset=17, **options):
        return verify(session, written(text, opset), parse_options(Options, {"backend": backend, **options}))

    return on_provider


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """Builds examples/toy_provider.cc."""
    if not (headers := os.environ.get("ORT_HEADERS")):
        pytest.skip("ORT_HEADERS does not name the folder with onnxruntime_c_api.h.")
    library = tmp_path_factory.mktemp("provider") / "libtoy_provider.so"
    flags = ["-std=c++17", "-shared", "-fPIC", "-I", headers]
    subprocess.run(["g++", *flags, EXAMPLES / "toy_provider.cc", "-o", library], check=True)
    return str(library)
