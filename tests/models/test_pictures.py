import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from partcheck.errors import PartcheckError
from partcheck.ir.blob import Spec
from partcheck.models.pictures import read_picture

GREY, RAW = Spec((1, 1, 16, 24), "float32"), Spec((1, 16, 24, 3), "float32")
RAMP = np.arange(16 * 24).reshape(16, 24)
COLOURS = np.kron([[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[0, 0, 0], [255] * 3, [255, 255, 0]]], np.ones((8, 8, 1)))
PICTURE = Image.fromarray(COLOURS.astype("uint8"))
DEEP = {
    "16.png": (RAMP * 170).astype("uint16"),
    "16.tiff": (RAMP * 170).astype("uint16"),
    "big-endian.tiff": (RAMP * 170).astype(">u2"),
    "32.tiff": (RAMP * 999 - 70_000).astype("int32"),
    "float.tiff": (RAMP * 7.25 - 900).astype("float32"),
}


def deep_png(colour_type, channels):
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"\0" + b"\1\2" * channels),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def one_pixel_tiff(bits, channels, sample_format=1):
    pixel = b"\xf0" * (bits // 8 * channels)
    tags = {256: 1, 257: 1, 258: bits, 262: 1 + (channels > 1), 273: 8, 277: channels, 279: len(pixel)}
    entries = [struct.pack("<HHII", tag, 3, 1, value) for tag, value in {**tags, 339: sample_format}.items()]
    return b"II*\0" + struct.pack("<I8sH", 16, pixel, len(entries)) + b"".join(entries) + bytes(4)


@pytest.mark.parametrize("name", DEEP)
def test_deep_grey_is_read_as_stored(tmp_path, name):
    Image.fromarray(DEEP[name]).save(tmp_path / name)
    assert np.array_equal(read_picture(tmp_path / name, GREY)[0, 0], DEEP[name])
    assert np.array_equal(read_picture(tmp_path / name, RAW)[0, :, :, 2], DEEP[name])


@pytest.mark.parametrize(
    "content",
    [
        *(deep_png(*kind) for kind in [(2, 3), (4, 2), (6, 4)]),
        *(one_pixel_tiff(*kind) for kind in [(16, 3), (32, 1), (8, 1, 2)]),
        b"P6 1 1 65535\n" + bytes(6),
    ],
    ids=["PNG RGB", "PNG grey and alpha", "PNG RGBA", "TIFF RGB", "TIFF uint32", "TIFF int8", "PPM"],
)
def test_what_the_decoder_would_change_is_refused(tmp_path, content):
    (tmp_path / "scan").write_bytes(content)
    with pytest.raises(PartcheckError, match=r"scan: .* changing its pixels.* \.npy"):
        read_picture(tmp_path / "scan", RAW)


@pytest.mark.parametrize(
    "kind", "RGB.png RGBA.png P.png RGB.tiff RGBA.tiff P.tiff CMYK.tiff CMYK.jpg RGB.jpg P.gif RGB.bmp RGB.ppm".split()
)
def test_colours_are_the_same_in_every_form(tmp_path, kind):
    PICTURE.convert(kind.split(".")[0]).save(tmp_path / kind, **({"subsampling": 0} if "jpg" in kind else {}))
    assert np.abs(read_picture(tmp_path / kind, RAW)[0] - COLOURS).max() <= 2


@pytest.mark.parametrize("kind", ["L.png", "LA.png", "1.png", "1.tiff", "1.pbm", "L.pgm"])
def test_shallow_grey_goes_from_0_to_1(tmp_path, kind):
    Image.fromarray(RAMP % 2 == 1).convert(kind.split(".")[0]).save(tmp_path / kind)
    assert np.array_equal(read_picture(tmp_path / kind, GREY)[0, 0], RAMP % 2)


@pytest.mark.parametrize("name", ["turned.png", "turned.tiff", "turned.jpg"])
def test_a_picture_is_turned_upright(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    PICTURE.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif, subsampling=0)
    assert np.abs(read_picture(tmp_path / name, RAW)[0] - COLOURS).max() <= 2


def test_whole_numbers_are_neither_normalised_nor_wrapped(tmp_path):
    spec = Spec((1, 3, 16, 24), "uint8")
    PICTURE.save(tmp_path / "8.png")
    assert np.array_equal(read_picture(tmp_path / "8.png", spec)[0], np.moveaxis(COLOURS, 2, 0))
    Image.fromarray(DEEP["16.png"]).save(tmp_path / "16.png")
    with pytest.raises(PartcheckError, match="do not fit uint8"):
        read_picture(tmp_path / "16.png", spec)
