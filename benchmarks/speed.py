"""Runs partcheck beside the plain script, in turn, and prints its time and memory as shares of the script's.

python benchmarks/speed.py [--ops-file FILE] [--only PART,…] [--repeats N]

The parts are verify, memory, pictures, sweep, start, race, extension, scale and onnx.

Without a file, the op list is all of a graph's ops, on which MXNet does not race.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from statistics import mean, median
from time import perf_counter

import numpy as np
import onnx
import onnx.parser
from footprint import Footprint, measure
from PIL import Image
from rnn_graphs import long_chain

from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import load_model, save_checkpoint
from partcheck.formats.symbol_file import read_symbol, write_symbol
from partcheck.formats.text import read_op_list
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.runtime.session import Session
from partcheck.search.list_families import sweep_lists

SSD, FASTER_RCNN = "ssd_512_mobilenet1.0_voc", "faster_rcnn_resnet50_v1b_voc"
DETECTORS, RACING = [SSD, "yolo3_darknet53_voc", FASTER_RCNN], "yolo3_mobilenet0.25_voc"
SIDES = {**dict(zip(DETECTORS, (512, 416, 224))), RACING: 224}
DENSE_OPS = {"Convolution", "BatchNorm", "Activation", "Pooling", "elemwise_add", "FullyConnected"}
HERE = Path(__file__).parent
PARTCHECK = [sys.executable, "-m", "partcheck"]
# The script's time hardly depends on the op list, so a sweep is held against the mean of this many of its lists.
_SAMPLED_LISTS = 5


class Bench:
    def __init__(self, folder: Path, ops_file: Path | None, repeats: int, models: Sequence[str]) -> None:
        self._models = models
        self._folder, self._ops_file, self._repeats = folder, ops_file, repeats
        # MXNet's default threads, and a cache of this run's own.
        self._env = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
        self._env["PARTCHECK_CACHE"] = str(folder / "cache")

    def verify(self) -> None:
        for model in self._models:
            for backend in ("default", "MKLDNN"):
                self._verify(model, backend)

    def memory(self) -> None:
        """Apart from the times, since sampling takes a core that the script has to spare and partcheck has not."""
        for backend in ("default", "MKLDNN"):
            script = self._script(FASTER_RCNN, backend, "check", memory=True)
            ours = self._cold(self._command(FASTER_RCNN, backend), memory=True)
            print(f"verify {FASTER_RCNN} {backend}: memory {ours.peak_bytes / script.peak_bytes:.2f}")

    def pictures(self) -> None:
        few, many = (self._pictures(count) for count in (25, 100))
        on_few, on_many = ([*self._command(SSD, "default"), "--input", f"data={each}"] for each in (few, many))
        share = self._cold(on_many).seconds / self._script(SSD, "default", many).seconds
        growth = self._cold(on_many, memory=True).peak_bytes / self._cold(on_few, memory=True).peak_bytes
        print(f"100 pictures on {SSD}: time {share:.2f}; memory {growth:.2f} of that for 25")

    def sweep(self) -> None:
        rows = ((FASTER_RCNN, 200, ("--static",), "bind"), (SSD, 100, (), "check"))
        for model, count, flags, mode in (row for row in rows if row[0] in self._models):
            lists = sweep_lists(read_symbol(Path(self._prefix(model) + "-symbol.json")), (), count, seed=0)
            sampled = lists[:: len(lists) // _SAMPLED_LISTS]
            script = mean(self._script(model, "default", mode, ",".join(ops)).seconds for ops in sampled)
            ours = self._cold(["sweep", *self._model(model), "--lists", str(count), *flags])
            share = ours.seconds / script / len(lists)
            print(f"sweep {' '.join(flags)} of {len(lists)} lists on {model}: time {share:.3f}")

    def start(self) -> None:
        self._print(
            "--help, against import mxnet",
            lambda: self._run([*PARTCHECK, "--help"]),
            lambda: self._run([sys.executable, "-c", "import mxnet"]),
        )
        example, prefix = HERE.parent / "examples" / "faster-rcnn-symbol.json", self._folder / "example"
        _save_with_weights(example, prefix)
        script = [sys.executable, str(HERE / "baseline.py"), str(prefix), "224", "default", self._ops(str(prefix))]
        shares = []
        for _ in range(self._repeats):
            theirs = self._run(script).seconds
            shares.append(
                [each / theirs for each in self._until_rows(["verify", str(example), "--backend", "default"])]
            )
        first, whole = map(median, zip(*shares))
        print(f"the README's first command: time {whole:.2f}, and {first:.2f} until its first row")

    def race(self) -> None:
        racing = ["verify", *self._model(RACING), "--backend", "default", "--ops", ",".join(sorted(DENSE_OPS))]

        def ending(status: int, command: Sequence[str]) -> Footprint:
            for _ in range(5):
                if (run := self._cold(command)).status == status:
                    return run
            raise SystemExit(f"cannot be measured, as it never exits {status}: {' '.join(command)}")

        self._print(
            "a race, against the same model with all ops",
            lambda: ending(1, racing),
            lambda: ending(0, self._command(RACING, "default")),
        )

    def extension(self) -> None:
        library, examples = self._folder / "libtoy.so", HERE.parent / "examples"
        mxnet = Path(str(distribution("mxnet").locate_file("mxnet")))
        sources = [examples / "toy_backend.cc", mxnet / "src" / "lib_api.cc"]
        subprocess.run(
            ["g++", "-std=c++11", "-fPIC", "-shared", f"-I{mxnet}/include", *sources, "-o", library], check=True
        )
        command = ["verify", str(examples / "toy-symbol.json"), "--library", str(library), "--backend", "toy"]
        for effort in ("normal", "quick"):
            self._print(
                f"the toy backend at {effort} effort, against import mxnet",
                partial(self._cold, [*command, "--effort", effort]),
                lambda: self._run([sys.executable, "-c", "import mxnet"]),
            )

    def scale(self) -> None:
        def run(steps: int, ops: str) -> Footprint:
            write_symbol(path := self._folder / "unrolled.json", long_chain(steps))
            return self._cold(["verify", str(path), "--backend", "default", "--route", "bind", "--ops", ops], True)

        for label, ops in (("many regions", "FullyConnected"), ("one region", ",".join(long_chain(1).op_types()))):
            small, large = run(500, ops), run(5000, ops)
            time, memory = large.seconds / small.seconds, large.peak_bytes / small.peak_bytes
            print(f"20,000 nodes against 2,000, as {label}: time {time:.1f}, memory {memory:.1f} (exit {large.status})")

    def onnx(self) -> None:
        def run(count: int) -> Footprint:
            step = "p{0} = MatMul(t{0}, w) a{0} = Add(p{0}, b) s{0} = Sin(a{0}) t{1} = Add(s{0}, t0) "
            steps = "".join(step.format(number, number + 1) for number in range(count))
            head = '<ir_version: 8, opset_import: ["" : 17]> g (float[4,2] t0)'
            constants = "<float[2,2] w = {0.5,-0.4,0.3,0.6}, float[2] b = {0.1,-0.2}>"
            model = onnx.parser.parse_model(f"{head} => (float[4,2] t{count}) {constants} {{ {steps} }}")
            onnx.save(model, path := self._folder / "chain.onnx")
            return self._cold(["verify", str(path), "--backend", "CPU"], True)

        small, large = run(250), run(2500)
        time, memory = large.seconds / small.seconds, large.peak_bytes / small.peak_bytes
        print(f"10,000 ONNX nodes against 1,000: time {time:.1f}, memory {memory:.1f} (exit {large.status})")

    def _verify(self, model: str, backend: str) -> None:
        command = self._command(model, backend)
        rows: dict[str, list[float]] = {}
        for _ in range(self._repeats):
            script = self._script(model, backend, "check")
            runs = {"quick": self._cold([*command, "--effort", "quick"]), "empty cache": self._cold(command)}
            if backend == "default":
                runs["warm cache"] = self._run([*PARTCHECK, *command])
            runs["floor"] = self._script(model, backend, "floor")
            for label, run in runs.items():
                rows.setdefault(label, []).append(run.seconds / script.seconds)
        shares = ", ".join(f"{label} {median(values):.2f}" for label, values in rows.items())
        print(f"verify {model} {backend}: {shares} (script {script.seconds:.1f} s; exit {runs['empty cache'].status})")

    def _print(self, label: str, ours: Callable[[], Footprint], theirs: Callable[[], Footprint]) -> None:
        print(f"{label}: time {median(ours().seconds / theirs().seconds for _ in range(self._repeats)):.3f}")

    def _command(self, model: str, backend: str) -> list[str]:
        return ["verify", *self._model(model), "--backend", backend, "--ops", self._ops(self._prefix(model))]

    def _ops(self, prefix: str) -> str:
        graph = read_symbol(Path(f"{prefix}-symbol.json"))
        return ",".join(read_op_list(self._ops_file) if self._ops_file else graph.op_types())

    def _pictures(self, count: int) -> str:
        folder, random = self._folder / f"{count}-pictures", np.random.default_rng(0)
        folder.mkdir(exist_ok=True)
        for number in range(count):
            blots = Image.fromarray(random.integers(0, 256, (48, 64, 3), "uint8"))
            blots.resize((640, 480)).save(folder / f"{number}.jpg")
        return str(folder)

    def _model(self, model: str) -> list[str]:
        return [self._prefix(model), "--shape", f"data=1,3,{SIDES[model]},{SIDES[model]}", "--route", "bind"]

    def _prefix(self, model: str) -> str:
        prefix = self._folder / model
        if not Path(f"{prefix}-symbol.json").exists():
            shape = f"data=1,3,{SIDES[model]},{SIDES[model]}"
            subprocess.run(
                [*PARTCHECK, "zoo", "export", model, "--shape", shape, "-o", prefix], check=True, capture_output=True
            )
        return str(prefix)

    def _script(self, model: str, backend: str, mode: str, ops: str = "", memory: bool = False) -> Footprint:
        prefix = self._prefix(model)
        arguments = [prefix, str(SIDES[model]), backend, ops or self._ops(prefix), mode]
        return self._run([sys.executable, str(HERE / "baseline.py"), *arguments], memory)

    def _cold(self, arguments: Sequence[str], memory: bool = False) -> Footprint:
        shutil.rmtree(self._env["PARTCHECK_CACHE"], ignore_errors=True)
        return self._run([*PARTCHECK, *arguments], memory)

    def _until_rows(self, arguments: Sequence[str]) -> tuple[float, float]:
        """Returns the seconds until the first check is shown as settled, and until the end."""
        shutil.rmtree(self._env["PARTCHECK_CACHE"], ignore_errors=True)
        started, command = perf_counter(), [*PARTCHECK, *arguments]
        with subprocess.Popen(
            command, env=self._env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            rows = [perf_counter() - started for line in process.stdout or () if ": held in " in line]
        return rows[0], perf_counter() - started

    def _run(self, command: Sequence[str], memory: bool = False) -> Footprint:
        found = measure(command, self._env, memory)
        if found.status == 2:
            raise SystemExit(f"cannot be measured, as it fails: {' '.join(command)}")
        return found


def _save_with_weights(symbol: Path, prefix: Path) -> None:
    with Session() as session:
        model = PreparedModel(open_framework(session, Options()), load_model(str(symbol)), Inputs())
        feeds = Feeds(model)
        save_checkpoint(str(prefix), model.graph, feeds.weights, model.aux)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ops-file", type=Path)
    parser.add_argument("--only", default="verify,memory,pictures,sweep,start,race,extension,scale,onnx")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--models", nargs="+", choices=DETECTORS, default=DETECTORS, help="for the rows of verify and sweep"
    )
    parser.add_argument("--folder", type=Path, help="keep the exported models here")
    arguments = parser.parse_args()
    compileall.compile_dir(HERE.parent / "partcheck", quiet=1)  # As an installed package is.
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.folder or Path(scratch), arguments.ops_file, arguments.repeats, arguments.models)
        for part in arguments.only.split(","):
            getattr(bench, part)()


if __name__ == "__main__":
    main()
