"""`box_nms` in standard operators: with classes, with `topk` applied to the candidates, and with MXNet's order."""

from __future__ import annotations

import numpy as np

from partcheck.worker.export.site import Site


def box_nms(site: Site) -> list[str]:
    count, width = site.shape[-2:]
    best = count if site.integer("topk") < 0 else min(count, site.integer("topk"))
    if not best:
        return [site.x]
    rows = site.reshape(site.cast(site.x, "float32"), -1, count, width)
    scores, order = site.ops("TopK", 2, _valid_scores(site, rows), site.ints([best]))
    rows = _gathered(site, rows, order)
    # Ranks stand for the scores from here on, since they never tie.
    ranks = site.op(
        "Where", site.op("Greater", scores, _real(site, -np.inf)), _real(site, range(best, 0, -1)), _real(site, 0)
    )
    ranks, order = site.ops("TopK", 2, _survivors(site, rows, ranks, best), site.ints([best]))
    is_kept = site.op("Greater", site.op("Unsqueeze", ranks, site.ints([2])), _real(site, 0))
    kept = site.op("Where", is_kept, _reformatted(site, _gathered(site, rows, order)), _real(site, -1))
    padded = site.op("Pad", kept, site.ints([0, 0, 0, 0, count - best, 0]), _real(site, -1))
    return site.as_result(site.cast(padded, site.results[0].dtype))


def _valid_scores(site: Site, rows: str) -> str:
    scores = _column(site, rows, "score_index")
    is_valid = site.op("Greater", scores, _real(site, site.number("valid_thresh")))
    if site.integer("id_index") >= 0:
        is_background = site.op("Equal", _column(site, rows, "id_index"), _real(site, site.number("background_id")))
        is_valid = site.op("And", is_valid, site.op("Not", is_background))
    return site.op("Where", is_valid, scores, _real(site, -np.inf))


def _survivors(site: Site, rows: str, ranks: str, most: int) -> str:
    """The ranks, with 0 for each box that a better one suppresses."""
    near, far = _halves(site, rows)
    if site.attrs["in_format"] == "center":
        near, far = _corners(site, near, far)
    # ONNX would turn an inverted box round. For MXNet it overlaps nothing.
    boxes = site.op("Concat", near, site.op("Max", near, far), axis=2)
    by_class = site.op("Unsqueeze", ranks, site.ints([1]))
    if site.integer("id_index") >= 0 and not site.flag("force_suppress"):
        ids = site.cast(_column(site, rows, "id_index"), "int64")
        classes = site.reshape(site.op("Unique", site.reshape(ids, -1)), -1, 1)
        is_member = site.op("Equal", site.op("Unsqueeze", ids, site.ints([1])), classes)
        by_class = site.op("Where", is_member, by_class, _real(site, 0))
    limits = _real(site, [min(1, site.number("overlap_thresh"))]), _real(site, [0.5])
    chosen = site.op("NonMaxSuppression", boxes, by_class, site.ints([most]), *limits)
    places = site.op("Gather", chosen, site.ints([0, 2]), axis=1)
    return site.op("ScatterND", site.op("Mul", ranks, _real(site, 0)), places, site.op("GatherND", ranks, places))


def _reformatted(site: Site, rows: str) -> str:
    if site.attrs["in_format"] == site.attrs["out_format"]:
        return rows
    (first, second), start = _halves(site, rows), site.integer("coord_start")
    if site.attrs["out_format"] == "center":
        box = site.op("Div", site.op("Add", first, second), _real(site, 2)), site.op("Sub", second, first)
    else:
        box = _corners(site, first, second)
    changed = site.op("Concat", site.slice(rows, 2, 0, start), *box, site.slice(rows, 2, start + 4), axis=2)
    # MXNet takes a row whose first coordinate is negative for a filler, and leaves it as it is.
    return site.op("Where", site.op("Less", site.slice(first, 2, 0, 1), _real(site, 0)), rows, changed)


def _corners(site: Site, centre: str, size: str) -> tuple[str, str]:
    half = site.op("Div", size, _real(site, 2))
    return site.op("Sub", centre, half), site.op("Add", centre, half)


def _halves(site: Site, rows: str) -> tuple[str, str]:
    start = site.integer("coord_start")
    return site.slice(rows, 2, start, start + 2), site.slice(rows, 2, start + 2, start + 4)


def _column(site: Site, rows: str, key: str) -> str:
    return site.op("Gather", rows, site.constant(site.integer(key), "int64"), axis=2)


def _gathered(site: Site, rows: str, order: str) -> str:
    wide = site.op("Tile", site.op("Unsqueeze", order, site.ints([2])), site.ints([1, 1, site.shape[-1]]))
    return site.op("GatherElements", rows, wide, axis=1)


def _real(site: Site, value: object) -> str:
    return site.constant(value, "float32")
