"""Measures `verify` on ONNX Runtime's providers.

python benchmarks/providers.py models FILE.onnx...        the verdict on each model, with no flag but --backend
python benchmarks/providers.py nodes [--every 4]          onnx's own node tests, against their expected outputs
python benchmarks/providers.py polygraphy FOLDER          beside Polygraphy, on cases that each have a case.json

--backend and --onnxruntime choose the provider. For `polygraphy`, --tool names that program.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from partcheck.commands.providers import provider_pair
from partcheck.commands.verify import verify
from partcheck.errors import PartcheckError
from partcheck.options import Options
from partcheck.privacy import NO_TELEMETRY
from partcheck.runtime.session import Session


def timed(*command: object, folder: Path | None = None) -> tuple[subprocess.CompletedProcess[str], float]:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    return done, time.perf_counter() - start


def partcheck(*words: object, folder: Path | None = None) -> tuple[dict[str, Any], float]:
    done, seconds = timed(sys.executable, "-m", "partcheck", *words, "--json", "-", folder=folder)
    return json.loads(done.stdout), seconds


def models(arguments: argparse.Namespace) -> None:
    build = ["--onnxruntime", arguments.onnxruntime] if arguments.onnxruntime else []
    for path in arguments.paths:
        report, seconds = partcheck("verify", path, "--backend", arguments.backend, *build)
        why = [report.get("error"), *(each["message"] for each in report["findings"]), *report["doubts"]]
        print(f"{Path(path).name}: {report['verdict']}, {seconds:.0f} s. {next(filter(None, why), '')}", flush=True)


def nodes(arguments: argparse.Namespace) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = [test for test in collect_testcases() if "expanded" not in test.name][:: arguments.every]
    counts: Counter[tuple[str, str]] = Counter()
    with Session() as session, tempfile.TemporaryDirectory() as folder:
        for test in tests:
            options = Options(backend=arguments.backend, onnxruntime=arguments.onnxruntime, edges=False)
            try:
                verdict, expected, why = _node_test(session, Path(folder, test.name), test, options)
            except PartcheckError:
                verdict, expected, why = "the CPU cannot run it", "", ""
            counts[verdict, expected] += 1
            if (verdict, expected) in (("different", "passes"), ("equivalent", "fails")):
                print(f"{test.name}: {verdict}, but it {expected}. {why}", flush=True)
    for (verdict, expected), count in sorted(counts.items()):
        print(f"{count:5}  {verdict}{f'; by the expected outputs it {expected}' if expected else ''}")


def _node_test(session: Session, stem: Path, test: Any, options: Options) -> tuple[str, str, str]:
    (inputs, outputs), path = test.data_sets[0], f"{stem}.onnx"
    if not all(isinstance(each, np.ndarray | np.generic) and each.dtype.kind in "fiub" for each in (*inputs, *outputs)):
        return "no ordinary tensors", "", ""
    names = [each.name for each in test.model.graph.input]
    onnx.save(test.model, path)
    np.savez(f"{stem}.npz", **dict(zip(names, inputs)))
    options = options.but(input=dict.fromkeys(names, f"{stem}.npz"))
    report = verify(session, path, options)
    reference, side = provider_pair(session, path, options)
    passes = side.run(reference.default_scenario, None, tapped=False).value
    got = [blob.load() for blob in passes[0].output_blobs] if passes else []
    agrees = len(got) == len(outputs) and all(
        a.shape == np.shape(b) and np.allclose(a, b, test.rtol, test.atol, equal_nan=True) for a, b in zip(got, outputs)
    )
    why = "".join(f"{each.stage}: {each.message}" for each in report.findings[:1])
    return report.verdict, "passes" if agrees else "fails", why


def polygraphy(arguments: argparse.Namespace) -> None:
    """Polygraphy has no option for a plugin or for another release, so only this release's CPU cases are run."""
    print("case: faulty, partcheck (exit, nodes right, s), Polygraphy (exit, exit with `mark all`, s)")
    for file in sorted(Path(arguments.paths[0]).glob("*/case.json")):
        run, folder = json.loads(file.read_text())["runs"][0], file.parent
        if "--backend CPU --onnxruntime 1.32" not in run["run"]:
            continue
        report, ours = partcheck(*run["run"].replace(" --onnxruntime 1.32.0", "").split(), folder=folder)
        named = {node for each in report["findings"] for node in each["nodes"]}
        is_located = bool(named & set(run.get("nodes", ()))) and named.isdisjoint(run.get("innocent", ()))
        (plain, theirs), (marked, _) = (_two_runners(arguments.tool, folder, flags) for flags in ([], ["mark", "all"]))
        print(f"{folder.name}: {run['exit'] == 1}, ({report['verdict']}, {is_located}, {ours:.1f}),", end=" ")
        print(f"({plain}, {marked}, {theirs:.1f})", flush=True)


def _two_runners(tool: str, folder: Path, marks: list[str]) -> tuple[int, float]:
    """Holds a session with default options to one with optimisations off, on the case's own inputs."""
    with tempfile.TemporaryDirectory() as scratch:
        loader, saved = Path(scratch, "data.py"), Path(scratch, "outputs.json")
        loader.write_text(f"import numpy\ndef load_data(): yield dict(numpy.load({str(folder / 'inputs.npz')!r}))\n")
        common = [tool, "run", folder / "model.onnx", "--onnxrt", "--data-loader-script", loader]
        common += ["--onnx-outputs", *marks] if marks else []
        _, first = timed(*common, "--graph-optimization-level", "ORT_DISABLE_ALL", "--save-outputs", saved)
        done, second = timed(*common, "--load-outputs", saved)
    return done.returncode, first + second


if __name__ == "__main__":
    os.environ.update(NO_TELEMETRY)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["models", "nodes", "polygraphy"])
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--backend", default="CPU")
    parser.add_argument("--onnxruntime")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--tool", default="polygraphy")
    parsed = parser.parse_args()
    {"models": models, "nodes": nodes, "polygraphy": polygraphy}[parsed.part](parsed)
