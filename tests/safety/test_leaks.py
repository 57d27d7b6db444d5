import os
import subprocess
import sys

import nets
import pytest

pytestmark = pytest.mark.usefixtures("models")
SECRET = "s3cr3t-value"
REPORTS = ("--json", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html", "--log", "r.log")
# Stands in front of ONNX Runtime, and ends the process before that could send anything.
SPY = "import os; open(os.environ['SPY'], 'a').write(os.environ.get('ORT_DISABLE_TELEMETRY', 'unset')); os._exit(9)"


@pytest.fixture
def spied(tmp_path):
    """Runs Python as a user who has not turned telemetry off, and returns the switch that the import then saw."""
    (tmp_path / "spy").mkdir()
    (tmp_path / "spy" / "onnxruntime.py").write_text(SPY)
    env = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    env |= {"PYTHONPATH": str(tmp_path / "spy"), "SPY": str(tmp_path / "seen")}

    def spied(*arguments):
        (tmp_path / "seen").unlink(missing_ok=True)
        subprocess.run([sys.executable, *map(str, arguments)], cwd=tmp_path, env=env, capture_output=True)
        return set((tmp_path / "seen").read_text())

    return spied


@pytest.mark.mxnet
def test_workers_converters_and_examples_import_onnx_runtime_with_telemetry_off(spied):
    converter = f"{sys.executable} -c 'import onnxruntime'"
    assert spied("-m", "partcheck", "export", "dense", "-o", "m.onnx") == {"1"}
    assert spied("-m", "partcheck", "compare", "dense", "other", "--convert", converter) == {"1"}
    assert spied(nets.ROOT / "examples" / "plain_onnx.py", "dense", "m.onnx") == {"1"}


def test_so_does_a_reduced_case(cli, spied, save):
    b = nets.Builder()
    model = save(b.graph(b.op("LRN", "guilty", b.data("data", (2, 4, 3, 3)), nsize=3)))
    assert cli("reduce", model, "--export", "onnx", "-o", "bug").returncode == 1
    assert spied("bug/repro.py") == {"1"}


def test_a_secret_reaches_the_backend_and_no_report_or_log(cli, tmp_path):
    (tmp_path / "chatty.py").write_text("import os; print('using', os.environ['API_TOKEN'], os.environ['myPassword'])")
    options = ("--env", "API_TOKEN=old-" + SECRET, "--env", "API_TOKEN=" + SECRET, "--env", "LEVEL=visible")
    done = cli(
        "verify",
        "axis",
        "--backend",
        "MKLDNN",
        "--route",
        "bind",
        "--import",
        "chatty.py",
        *options,
        *REPORTS,
        myPassword="inherited-" + SECRET[::-1],
    )
    texts = [done.stdout, done.stderr, *((tmp_path / name).read_text() for name in REPORTS[1::2])]
    assert done.returncode == 1
    assert not any(SECRET in text or SECRET[::-1] in text for text in texts)
    assert '--env API_TOKEN="$API_TOKEN" --env LEVEL=visible' in done.stdout
    assert "using *** ***" in texts[-1]


def test_nor_a_reduced_case(cli, tmp_path):
    options = ("--env", f"TOKEN={SECRET}", "--env", "LEVEL=visible", "--time", 0.1)
    assert cli("reduce", "axis", "--backend", "MKLDNN", "--route", "bind", "-o", "bug", *options).returncode == 1
    script = (tmp_path / "bug" / "repro.py").read_text()
    assert SECRET not in script and "visible" in script


def test_nor_does_one_in_a_converter_or_a_stray_word(cli, tmp_path):
    for words in (
        ["--convert", f"TOKEN={SECRET} printenv TOKEN; exit 3"],
        ["--convert", f"SAS_TOKEN=sv={SECRET} false --token {SECRET}"],
        ["extra", f"TOKEN={SECRET}"],
    ):
        done = cli("compare", "dense", "other", *words, "--json", "r.json")
        assert done.returncode == 2
        assert SECRET not in done.stdout + done.stderr + (tmp_path / "r.json").read_text()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("HF_TOKEN apiKey AWS_SECRET_ACCESS_KEY DB_PASS DBPASS DB_PW SECRETKEYBASE MYSQL_PWD GH_PAT", True),
        ("PASS --pass pass_word", True),
        ("TOKENIZERS_PARALLELISM PWD OLDPWD PATH GIT_AUTHOR_NAME MXNET_ENGINE_TYPE KEYBOARD BYPASS pass_order", False),
    ],
)
def test_which_names_suggest_a_secret(names, expected):
    from partcheck.privacy import is_secret

    assert {is_secret(name) for name in names.split()} == {expected}
