"""The catalogue of MXNet's defects: each row has a case that shows it, and a sound graph shows nothing."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDER, PAGE = ROOT / "examples" / "mxnet_faults", (ROOT / "docs" / "mxnet-faults.md").read_text()
MARKS = dict(re.findall(r"^\| `([\w-]+)` \|([a-z, ]*)\|", PAGE, re.MULTILINE))
SOUND = """
import replay
from cases import *

def graph():
    return relu(conv(x(PICTURE)))

sound = [onnx(graph), int8(graph), *(Case(graph, run) for run in (fused, without_onednn, regrouped("Activation")))]
print([replay.symptom(case) for case in sound])
"""


@pytest.mark.mxnet
def test_each_row_has_a_case_that_shows_it_and_is_silent_just_if_the_row_says_so():
    done = subprocess.run([sys.executable, FOLDER / "replay.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    shown = dict(re.findall(r"^shows +(\S+) +(.*)", done.stdout, re.MULTILINE))
    silent = {name: "silent" in marks for name, marks in MARKS.items()}
    assert {name: symptom.startswith("wrong") for name, symptom in shown.items()} == silent


@pytest.mark.mxnet
def test_a_sound_graph_shows_nothing():
    done = subprocess.run([sys.executable, "-c", SOUND], cwd=FOLDER, capture_output=True, text=True)
    assert done.stdout.strip() == str([""] * 5), done.stderr


def test_the_page_counts_its_own_rows():
    counted = [marks for marks in MARKS.values() if "uncounted" not in marks]
    counts = [len(counted), *(sum(word in marks for marks in counted) for word in ("silent", "new"))]
    assert [int(count) for count in re.findall(r"(\d+) (?:defects of|are \*\*)", PAGE)] == counts
