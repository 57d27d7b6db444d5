"""Turns a picture into the values of an input."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from partcheck.errors import PartcheckError
from partcheck.ir.blob import Array, Spec
from partcheck.numerics.draws import is_channels_last

# What models that were trained on ImageNet expect.
_PIXEL_MEAN, _PIXEL_DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_FORMATS = ("JPEG", "MPO", "PNG", "BMP", "DIB", "GIF", "TIFF", "WEBP", "PPM", "TGA", "JPEG2000", "AVIF")
_TIFF_BITS, _TIFF_SAMPLE_FORMAT = 258, 339
_TIFF_UNSIGNED, _TIFF_SIGNED = 1, 2
_AS_ARRAY = "Save the values that the model takes as a .npy file."


def read_picture(path: Path, spec: Spec) -> Array:
    """Resized to fit. 8-bit pixels are normalised for a float input with the channels first. Others stay as stored."""
    last = is_channels_last(spec.shape)
    if len(spec.shape) != 4 or not (last or spec.shape[1] in (1, 3)):
        raise PartcheckError(f"{path}: a picture cannot fill the shape {spec.shape}. Give a .npy file, or --shape.")
    height, width = spec.shape[1:3] if last else spec.shape[2:]
    grey, is_float = not last and spec.shape[1] == 1, np.dtype(spec.dtype).kind == "f"
    pixels, is_deep = _decoded(path, "L" if grey else "RGB", (width, height))
    if is_float and not (last or is_deep):
        pixels = pixels / 255 if grey else (pixels - _PIXEL_MEAN) / _PIXEL_DEVIATION
    limits: Any = np.finfo(spec.dtype) if is_float else np.iinfo("uint8" if spec.dtype == "bool" else spec.dtype)
    numbers = pixels[np.isfinite(pixels)] if is_float else pixels
    if not np.all((limits.min <= numbers) & (numbers <= limits.max)):
        raise PartcheckError(
            f"{path}: its pixels, from {numbers.min():g} to {numbers.max():g}, do not fit {spec.dtype}. {_AS_ARRAY}"
        )
    return np.broadcast_to(pixels if last else np.moveaxis(pixels, 2, 0), spec.shape).astype(spec.dtype)


def _decoded(path: Path, mode: str, size: tuple[int, int]) -> tuple[Array, bool]:
    """The upright pixels with their channels last, and whether they have more than 8 bits."""
    from PIL import Image, ImageMode

    try:
        with Image.open(path) as opened:
            is_deep = np.dtype(ImageMode.getmode(opened.mode).typestr).itemsize > 1
            if not _is_decoded_in_full(opened, is_deep):
                raise PartcheckError(
                    f"{path}: this kind of {opened.format} cannot be read without the risk of changing its pixels, "
                    f"as with colour of more than 8 bits. {_AS_ARRAY}"
                )
            upright = _upright(opened)
            if is_deep:
                picture = Image.fromarray(np.asarray(upright, "float32"))
            else:
                picture = (upright.convert("RGBA") if upright.mode == "P" else upright).convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise PartcheckError(f"{path}: not a picture, .npy, .npz or NDArray file ({error}). Save it as one.") from None
    return np.atleast_3d(np.asarray(picture.resize(size, Image.Resampling.BILINEAR), "float32")), is_deep


def _upright(opened: Any) -> Any:
    from PIL import ImageOps

    opened.load()
    opened.getexif()
    # The tags are read now. Pillow would write them anew, which fails on a tag of the wrong type.
    for key in ("exif", "Raw profile type exif"):
        opened.info.pop(key, None)
    ImageOps.exif_transpose(opened, in_place=True)
    return opened


def picture_suffixes() -> set[str]:
    from PIL import Image

    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in _FORMATS}


def _is_decoded_in_full(opened: Any, is_deep: bool) -> bool:
    """Pillow has no mode for deep colour and for some whole numbers, and narrows or wraps them in silence."""
    if opened.format == "TIFF":
        bits, kind = (max(opened.tag_v2.get(tag, (1,))) for tag in (_TIFF_BITS, _TIFF_SAMPLE_FORMAT))
        return (kind, bits) not in ((_TIFF_SIGNED, 8), (_TIFF_UNSIGNED, 32)) and (is_deep or bits <= 8)
    if is_deep:
        return True
    if opened.format == "PNG":
        return ";16" not in opened.tile[0][3]
    if opened.format == "PPM":
        return not any(isinstance(most, int) and most > 255 for most in opened.tile[0][3])
    return opened.format not in ("JPEG2000", "AVIF", "SGI")  # Pillow does not tell their depth.
