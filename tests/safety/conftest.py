import nets
import numpy as np
import pytest

from partcheck.formats.checkpoint import save_checkpoint
from partcheck.ir.blob import Blob
from partcheck.ir.builder import Builder


@pytest.fixture
def models(tmp_path):
    """Writes `axis`, which MKLDNN gets wrong at the node `norm`, and `dense`, which has weights."""
    b = Builder()
    normed = b.op("BatchNorm", "norm", nets.conv(b, "conv", b.data("data", (2, 8, 8, 8))), axis=2, fix_gamma=False)
    save_checkpoint(str(tmp_path / "axis"), b.graph(normed), {}, ())
    b = Builder()
    random = np.random.default_rng(0)
    weights = {"dense_weight": random.normal(size=(300, 8)), "dense_bias": random.normal(size=300)}
    graph = b.graph(b.op("tanh", "bent", b.op("FullyConnected", "dense", b.data("data", (2, 8)), num_hidden=300)))
    save_checkpoint(str(tmp_path / "dense"), graph, {k: Blob.of(v.astype("float32")) for k, v in weights.items()}, ())
    return weights
