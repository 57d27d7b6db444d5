"""Times how long it takes to find the one faulty node in a region of 122, as a multiple of a passing run.

python benchmarks/narrowing.py LIBTOY.so [--rounds N]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import partcheck
from partcheck.formats.symbol_file import symbol_json
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph

LAYERS, GUILTY = 40, 27
#: Each fault of examples/toy_backend.cc that lies in one kernel, and the only node here that has it.
FAULTS = {
    "attribute": "leaky",
    "segfault": "leaky",
    "error": "leaky",
    "zero": "leaky",
    "by-position": "centred",
    "overwrite": "centred",
    "overflow": "gate",
    "flush": "gated",
    "capped": "relu",
    "tail": "sum",
    "first-row": "dense",
    "stale-weights": "dense",
}


def network() -> Graph:
    """One of each operator that can go wrong, deep inside a chain of others."""
    b = Builder()
    x = side = b.data("data", (4, 16))
    x = b.op("Activation", "first", x, act_type="tanh")
    for layer in range(LAYERS - 2):
        if layer == GUILTY:
            leaky = b.op("LeakyReLU", "leaky", b.op("FullyConnected", "dense", x, num_hidden=16), slope=0.1)
            centred = b.op("elemwise_sub", "centred", leaky, b.data("centre", (4, 16)))
            gated = b.op("elemwise_mul", "gated", centred, b.op("Activation", "gate", x, act_type="sigmoid"))
            x = b.op("elemwise_add", "sum", gated, b.op("Activation", "relu", x, act_type="relu"))
        bent = b.op("Activation", f"bent{layer}", side, act_type="tanh")
        side = b.op("Activation", f"again{layer}", bent, act_type="tanh")
        x = b.op("elemwise_sub", f"less{layer}", side, x)
    return b.graph(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model-symbol.json")
        model.write_text(symbol_json(network()))

        def timed(fault: str) -> tuple[float, partcheck.Report]:
            scenario = ["new-weights"] * (fault == "stale-weights")
            options = {"library": arguments.library, "backend_option": {"fault": fault}, "scenario": scenario}
            started = time.monotonic()
            report = partcheck.verify(model, backend="toy", **options)
            return time.monotonic() - started, report

        for fault, guilty in FAULTS.items():
            rounds = [(timed("none"), timed(fault)) for _ in range(arguments.rounds)]
            (_, passing), (_, failing) = rounds[0]
            ratio = statistics.median(faulty[0] / sound[0] for sound, faulty in rounds)
            named = sorted({node for finding in failing.findings for node in finding.nodes})
            located = "located" if named == [guilty] else f"named {named[:4]} ({len(named)})"
            print(f"{fault:14} {ratio:4.1f}  {located}; without the fault, {passing.verdict}", flush=True)


if __name__ == "__main__":
    main()
