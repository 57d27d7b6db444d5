import pytest

from partcheck.errors import PartcheckError
from partcheck.runtime.builds import BuildSpec, _require_numpy, find_python


def test_uv_reads_the_settings_in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PARTCHECK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    for name in ("UV_CONFIG_FILE", "UV_NO_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "uv.toml").write_text('required-version = "==0.0.1"')
    with pytest.raises(PartcheckError, match=r"could not be installed.*==0\.0\.1"):
        find_python(BuildSpec("1.4.1"), print)


def test_a_build_whose_numpy_was_overridden_is_refused(tmp_path):
    (tmp_path / "lib/python3.11/site-packages/numpy-2.0.0.dist-info").mkdir(parents=True)
    with pytest.raises(PartcheckError, match="your uv settings override"):
        _require_numpy("mxnet==1.4.1", tmp_path)
    (tmp_path / "lib/python3.11/site-packages/numpy-1.23.5.dist-info").mkdir()
    _require_numpy("mxnet==1.4.1", tmp_path)
