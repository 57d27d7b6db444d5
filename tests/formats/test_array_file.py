import struct
import subprocess
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from partcheck.errors import PartcheckError
from partcheck.formats.array_file import read_arrays, write_arrays
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import DTYPES, Blob
from partcheck.runtime.builds import BuildSpec, find_python

NUMPYS_DTYPES = st.sampled_from([name for name in DTYPES if name != BFLOAT16])
ARRAYS = st.dictionaries(
    st.text(min_size=1), st_numpy.arrays(NUMPYS_DTYPES, st_numpy.array_shapes(max_side=3)), min_size=1
)
SAVE = """
import sys, mxnet as mx
if hasattr(mx, "npx"): mx.npx.reset_np()
dense = mx.nd.array([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]])
arrays = {"dense": dense, "half": dense.astype("float16")}
arrays.update(rows=dense.tostype("row_sparse"), csr=dense.tostype("csr"))
mx.nd.waitall()
mx.npx.savez(sys.argv[1], **arrays) if mx.__version__ >= "2" else mx.nd.save(sys.argv[1], arrays)
"""


def read(path):
    return {key: blob.load() for key, blob in read_arrays(path).items()}


@given(ARRAYS)
def test_arrays_survive_a_file(tmp_path_factory, arrays):
    path = tmp_path_factory.getbasetemp() / "round.params"
    write_arrays(path, {key: Blob.of(array) for key, array in arrays.items()})
    assert {key: Blob.of(array) for key, array in read(path).items()} == {k: Blob.of(a) for k, a in arrays.items()}


@given(ARRAYS, st.data())
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path_factory, arrays, data):
    path = tmp_path_factory.getbasetemp() / "cut.params"
    write_arrays(path, {key: Blob.of(array) for key, array in arrays.items()})
    path.write_bytes(path.read_bytes()[: data.draw(st.integers(0, path.stat().st_size - 1))])
    with pytest.raises(PartcheckError, match=r"cut\.params"):
        read_arrays(path)


@given(st.sampled_from(["params", "npy", "npz"]), st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, kind, data):
    path = tmp_path_factory.getbasetemp() / f"damaged.{kind}"
    values = np.arange(6, dtype="float32").reshape(2, 3)
    writers = {"npy": np.save, "npz": np.savez, "params": lambda to, array: write_arrays(to, {"w": Blob.of(array)})}
    writers[kind](path, values)
    damaged = bytearray(path.read_bytes())
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(damaged)
    try:
        assert all(array.nbytes <= len(damaged) for array in read(path).values())
    except PartcheckError as error:
        assert path.name in str(error)


@pytest.mark.parametrize("release", ["1.0.0", "1.9.1", "2.0.0b1"])
@pytest.mark.mxnet
def test_what_each_release_saves_is_read_sparse_or_not(tmp_path, release):
    subprocess.run([find_python(BuildSpec(release), print), "-c", SAVE, tmp_path / "saved"], check=True)
    arrays = read(tmp_path / "saved")
    assert sorted(arrays) == ["csr", "dense", "half", "rows"]
    assert all(array.tolist() == [[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]] for array in arrays.values())


def list_file(path, record):
    path.write_bytes(struct.pack("<QQQ", 0x112, 0, 1) + record + struct.pack("<Q", 0))
    return path


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (struct.pack("<IIiiif", 1, 1, 1, 0, 0, 2.5), [2.5]),
        (struct.pack("<IIqiiif", 0xF993FAC8, 1, 1, 1, 0, 0, 2.5), [2.5]),
        (struct.pack("<IiIiiif", 0xF993FACA, 0, 0, 1, 0, 0, 2.5), 2.5),
        (struct.pack("<IiIqiiiH", 0xF993FAC9, 0, 1, 1, 1, 0, 12, 0x4020), [2.5]),
    ],
    ids=["no magic", "version 1", "version 3 scalar", "bfloat16"],
)
def test_every_record_version_is_read(tmp_path, record, expected):
    assert read(list_file(tmp_path / "old", record))["0"].tolist() == expected


def test_a_header_that_claims_a_terabyte_is_refused(tmp_path):
    record = struct.pack("<IiIqiii", 0xF993FAC9, 0, 1, 1 << 38, 1, 0, 0)
    with pytest.raises(PartcheckError, match="claims 1,099,511,627,776 more bytes"):
        read_arrays(list_file(tmp_path / "huge", record))


def test_pickled_objects_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(PartcheckError, match="not numbers"):
        read_arrays(tmp_path / "objects.npy")


def test_what_lies_beside_the_wanted_array_does_not_matter(tmp_path):
    np.savez(tmp_path / "batch.npz", data=[1, 2], classes=["cat", "dog"], notes={"epoch": 1})
    assert read_arrays(tmp_path / "batch.npz", wanted="data")["data"].load().tolist() == [1, 2]
    with pytest.raises(PartcheckError, match="not numbers"):
        read_arrays(tmp_path / "batch.npz", wanted="classes")


def test_the_stored_values_of_a_scipy_matrix_are_not_taken_for_the_data(tmp_path):
    np.savez(tmp_path / "rows.npz", data=[5], indices=[1], indptr=[0, 1], shape=(1, 2), format=b"csr")
    with pytest.raises(PartcheckError, match="SciPy"):
        read_arrays(tmp_path / "rows.npz", wanted="data")


def test_an_archive_that_macos_made_is_read(tmp_path):
    np.savez(tmp_path / "zipped.npz", w=[1, 2])
    with zipfile.ZipFile(tmp_path / "zipped.npz", "a") as archive:
        archive.writestr("__MACOSX/._w.npy", "Finder's notes")
    assert list(read(tmp_path / "zipped.npz")) == ["w"]


def test_byte_order_and_layout_do_not_change_the_values(tmp_path):
    np.save(tmp_path / "odd.npy", np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3)))
    assert read(tmp_path / "odd.npy")["0"].tolist() == [[0, 1, 2], [3, 4, 5]]
