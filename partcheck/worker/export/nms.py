"""`box_nms` in standard operators: with classes, with `topk` applied to the candidates, and with MXNet's order."""

from __future__ import annotations

import numpy as np

from partcheck.worker.export.site import Site
from partcheck.worker.export.terms import Term


def box_nms(site: Site) -> list[str]:
    if not site.integer("topk"):
        return [site.x]
    given, count = site.terms[0], site.length(0, -2)
    best = count if site.integer("topk") < 0 else count.op("Min", site.integer("topk"))
    rows = given.cast("float32").reshape(-1, count, site.shape[-1])
    scores, order = _valid_scores(site, rows).largest(best)
    rows = rows_at(rows, order)
    near, far = _halves(site, rows)
    corners = _corners(near, far) if site.attrs["in_format"] == "center" else (near, far)
    has_classes = site.integer("id_index") >= 0 and not site.flag("force_suppress")
    classes = _column(site, rows, "id_index") if has_classes else None
    ranks, order = survivors(*corners, scores > -np.inf, classes, min(1, site.number("overlap_thresh"))).largest(best)
    kept = (ranks.unsqueeze(2) > 0).where(_reformatted(site, rows_at(rows, order)), -1)
    padded = kept.padded([0, 0, 0], [0, count - best, 0], -1)
    return site.as_result(padded.cast(site.results[0].dtype).name)


def survivors(near: Term, far: Term, is_valid: Term, classes: Term | None, overlap: float, most: int = 0) -> Term:
    """Takes boxes from the best down. Returns a falling rank for each, and 0 for those that a better one suppresses."""
    count = is_valid.length(1)
    # Ranks stand for the scores, since they never tie.
    ranks = is_valid.where((count - count.counted()).cast("float32"), 0)
    by_class = ranks.unsqueeze(1)
    if classes is not None:
        ids = classes.cast("int64")
        by_class = ids.unsqueeze(1).equals(ids.reshape(-1).op("Unique").reshape(-1, 1)).where(by_class, 0)
    # ONNX would turn an inverted box round. For MXNet it overlaps nothing.
    boxes = near.joined(near.op("Max", far), axis=2)
    chosen = boxes.op("NonMaxSuppression", by_class, count.ints([most or count]), [overlap], [0.5], dtype="int64")
    places = chosen.op("Gather", [0, 2], axis=1)
    return (ranks * 0).op("ScatterND", places, ranks.op("GatherND", places))


def rows_at(rows: Term, order: Term) -> Term:
    """Returns the rows of each sample in this order."""
    return rows.taken(order.unsqueeze(2).expand(1, 1, rows.length(2)), axis=1)


def _valid_scores(site: Site, rows: Term) -> Term:
    scores = _column(site, rows, "score_index")
    is_valid = scores > site.number("valid_thresh")
    if site.integer("id_index") >= 0:
        is_valid &= ~_column(site, rows, "id_index").equals(site.number("background_id"))
    return is_valid.where(scores, -np.inf)


def _reformatted(site: Site, rows: Term) -> Term:
    if site.attrs["in_format"] == site.attrs["out_format"]:
        return rows
    (first, second), start = _halves(site, rows), site.integer("coord_start")
    box = ((first + second) / 2, second - first) if site.attrs["out_format"] == "center" else _corners(first, second)
    changed = rows.slice(2, 0, start).joined(*box, rows.slice(2, start + 4), axis=2)
    # MXNet takes a row whose first coordinate is negative for a filler, and leaves it as it is.
    return (first.slice(2, 0, 1) < 0).where(rows, changed)


def _corners(centre: Term, size: Term) -> tuple[Term, Term]:
    return centre - size / 2, centre + size / 2


def _halves(site: Site, rows: Term) -> tuple[Term, Term]:
    start = site.integer("coord_start")
    return rows.slice(2, start, start + 2), rows.slice(2, start + 2, start + 4)


def _column(site: Site, rows: Term, key: str) -> Term:
    return rows.op("Gather", site.term(site.integer(key), "int64"), axis=2)
