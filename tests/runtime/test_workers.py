import signal
import subprocess
import sys

import nets
import psutil
import pytest

from partcheck.errors import PartcheckError
from partcheck.options import Options
from partcheck.runtime.builds import BuildSpec, find_python, requirement
from partcheck.runtime.failure import import_advice, telling_line


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.mxnet
def test_no_worker_and_no_scratch_file_outlives_the_command(tmp_path, monkeypatch, ending):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "partcheck", "verify", nets.FASTER_RCNN, "--backend", "default"]
    host = psutil.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    workers = nets.wait_for(lambda: len(children := host.children(recursive=True)) > 2 and children)
    host.send_signal(ending)
    assert b"Traceback" not in host.communicate()[1]
    assert host.returncode not in (0, 1)
    nets.wait_for(lambda: all(map(is_gone, workers)) and not list(tmp_path.iterdir()))


def test_a_build_with_several_threads_runs_in_processes_of_its_own(check):
    report = check(nets.convnet(), "MKLDNN", env={"OMP_NUM_THREADS": 2}, shape=nets.PICTURE, route="bind")
    assert report.verdict == "equivalent"


def test_the_users_own_python_is_the_one_that_runs(check):
    report = check(nets.chain("sin"), python=find_python(BuildSpec("1.5.1"), print), route="symbol")
    assert (report.verdict, report.builds[0].version) == ("equivalent", "1.5.1")


def test_a_missing_system_library_names_its_package(check, tmp_path):
    (tmp_path / "mxnet.py").write_text("import ctypes; ctypes.CDLL('libquadmath.so.99')")
    with pytest.raises(PartcheckError, match="apt-get install libquadmath0"):
        check(nets.chain("sin"), env={"PYTHONPATH": tmp_path})


def test_a_release_finds_its_post_release():
    assert [requirement(spec) for spec in ("1.7.0", "2.0.0b1", "mxnet-mkl==1.5.1")] == [
        "mxnet==1.7.0.*",
        "mxnet==2.0.0b1",
        "mxnet-mkl==1.5.1.*",
    ]


def test_the_telling_line_is_picked_from_the_noise():
    text = (
        "RuntimeError: simple_bind error. Arguments:\ndata: (1, 3)\n"
        "[10:00:00] src/pass.cc:12: Check failed: a == b (1 vs. 2) : \n\nStack trace returned 2 entries:\n[bt] (0)"
    )
    assert telling_line(text) == "Check failed: a == b (1 vs. 2)"


@pytest.mark.parametrize(("library", "is_cuda"), [("libcudnn.so.8", True), ("libopencv_core.so.4", False)])
def test_a_missing_cuda_library_is_named_as_one(library, is_cuda):
    advice = import_advice(f"OSError: {library}: cannot open shared object file: No such file or directory")
    assert (library.partition(".")[0] in advice, "CUDA toolkit" in advice) == (True, is_cuda)


def test_a_gpu_gets_steady_kernels_unless_the_user_says_otherwise():
    env = dict(Options(device="gpu", env={"NVIDIA_TF32_OVERRIDE": "1"}).build.env)
    assert (env, Options().build.env) == ({"NVIDIA_TF32_OVERRIDE": "1", "MXNET_CUDNN_AUTOTUNE_DEFAULT": "0"}, ())
