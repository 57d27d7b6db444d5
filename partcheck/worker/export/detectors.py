"""The anchors, detections and proposals of MXNet's own SSD and R-CNNs, for pictures of any size."""

from __future__ import annotations

import numpy as np

from partcheck.ir.blob import Array
from partcheck.worker.export.nms import rows_at, survivors
from partcheck.worker.export.site import Site
from partcheck.worker.export.terms import Term


def priors(site: Site) -> Term:
    sizes, roots = site.numbers("sizes"), np.sqrt(site.numbers("ratios"))
    pairs = [*((size, roots[0]) for size in sizes), *((sizes[0], root) for root in roots[1:])]
    cells, sides = _cells(site), site.length(0, 3).joined(site.length(0, 2), axis=0).cast("float32")
    steps = site.numbers("steps")[::-1]
    centres = (cells + site.numbers("offsets")[::-1]) * (steps if min(steps) > 0 else 1 / sides)
    # A box of ratio 1 is square in the picture, and so not in its unit square.
    halves = sides.slice(0, 1) / sides * [[size * root / 2, size / root / 2] for size, root in pairs]
    boxes = (centres - halves).joined(centres + halves, axis=2).reshape(1, -1, 4)
    return boxes.clip(0, 1) if site.flag("clip") else boxes


def detections(site: Site) -> Term:
    chances, shifts, anchors = (each.cast("float32") for each in site.terms)
    scores, classes = chances.slice(1, 1).transpose(0, 2, 1).largest(1)
    shifts = shifts.reshape(0, -1, 4) * site.numbers("variances")
    near, far = anchors.slice(2, 0, 2), anchors.slice(2, 2)
    centres = shifts.slice(2, 0, 2) * (far - near) + (near + far) / 2
    halves = shifts.slice(2, 2).op("Exp") * (far - near) / 2
    boxes = (centres - halves).joined(centres + halves, axis=2)
    rows = classes.cast("float32").joined(scores, boxes.clip(0, 1) if site.flag("clip") else boxes, axis=2)

    scores, count, overlap = scores.reshape(0, -1), site.length(0, 2), site.number("nms_threshold")
    is_valid = (scores >= site.number("threshold")) & (scores > -1)
    rows = is_valid.unsqueeze(2).where(rows, -1)
    unsorted = rows_at(rows, is_valid.cast("float32").largest(count)[1])
    if not 0 < overlap <= 1:
        return unsorted
    scores, order = is_valid.where(scores, -np.inf).largest(count)
    # Past `nms_topk`, MXNet leaves the rows as they were before the sort, and only clears their class.
    is_sorted = count.counted() < (site.integer("nms_topk") if site.integer("nms_topk") > 0 else count)
    rows = is_sorted.unsqueeze(1).where(rows_at(rows, order), unsorted)
    ids = rows.slice(2, 0, 1)
    by_class = None if site.flag("force_suppress") else ids.reshape(0, -1)
    # MXNet suppresses from the threshold on, and ONNX only above it.
    above = float(np.nextafter(np.float32(overlap), np.float32(0)))
    ranks = survivors(rows.slice(2, 2, 4), rows.slice(2, 4), (scores > -np.inf) & is_sorted, by_class, above)
    return (ranks.unsqueeze(2) > 0).where(ids, -1).joined(rows.slice(2, 1), axis=2)


def proposals(site: Site) -> list[Term]:
    boxes, scores = _proposed(site)
    count, first, wanted = scores.length(1), site.integer("rpn_pre_nms_top_n"), site.integer("rpn_post_nms_top_n")
    best = count.op("Min", first) if first > 0 else count
    scores, order = scores.largest(best)
    boxes = rows_at(boxes, order)
    ranks = survivors(
        boxes.slice(2, 0, 2), boxes.slice(2, 2) + 1, scores > -np.inf, None, site.number("threshold"), wanted
    )
    # Too few are repeated in turn.
    turns = site.term(range(wanted), "int64").op("Mod", (ranks > 0).cast("int64").sum(1).op("Max", 1))
    order = ranks.largest(best)[1].taken(turns, axis=1)
    samples = site.length(0, 0).counted().cast("float32").reshape(-1, 1, 1).expand(1, wanted, 1)
    return [samples.joined(rows_at(boxes, order), axis=2).reshape(-1, 5), scores.taken(order, axis=1).reshape(-1, 1)]


def _proposed(site: Site) -> tuple[Term, Term]:
    """Returns each anchor's box and score, cell by cell."""
    chances, shifts, info = site.terms
    stride, anchors, cells = site.integer("feature_stride"), _anchors(site), _cells(site)
    near, far = (cells * stride + corner for corner in (anchors[:, :2], anchors[:, 2:]))
    shifts = shifts.transpose(0, 2, 3, 1).reshape(0, -1, len(anchors), 4)
    if site.flag("iou_loss"):
        near, far = near + shifts.slice(3, 0, 2), far + shifts.slice(3, 2)
    else:
        sizes = far - near + 1
        centres = shifts.slice(3, 0, 2) * sizes + (near + 0.5 * (sizes - 1))
        halves = 0.5 * (shifts.slice(3, 2).op("Exp") * sizes - 1)
        near, far = centres - halves, centres + halves
    info = info.reshape(-1, 1, 1, 3)
    picture, least = (
        info.slice(3, 1, 2).joined(info.slice(3, 0, 1), axis=3),
        info.slice(3, 2) * site.number("rpn_min_size"),
    )
    near, far = (corner.clip(0, picture - 1) for corner in (near, far))

    def either(condition: Term) -> Term:
        return condition.slice(3, 0, 1) | condition.slice(3, 1)

    is_small, is_outside = either(far - near + 1 < least), either(cells >= (picture / stride).op("Floor"))
    boxes = is_small.where(near - least / 2, near).joined(is_small.where(far + least / 2, far), axis=3)
    scores = chances.slice(1, len(anchors)).transpose(0, 2, 3, 1).reshape(0, -1, len(anchors), 1)
    return boxes.reshape(0, -1, 4), (~(is_small | is_outside)).where(scores, -1).reshape(0, -1)


def _anchors(site: Site) -> Array:
    side, sizes = np.float32(site.integer("feature_stride")), []
    for ratio in np.array(site.numbers("ratios"), "float32"):
        width = np.floor(np.sqrt(np.floor(side * side / ratio)) + 0.5)
        sizes += [(width * scale, np.floor(width * ratio + 0.5) * scale) for scale in site.numbers("scales")]
    halves = (np.array(sizes) - 1) / 2
    return np.concatenate([-halves, halves], axis=1) + (side - 1) / 2


def _cells(site: Site) -> Term:
    """Returns the column and the row of each cell of the first input, in the shape (cells, 1, 2)."""
    width = site.length(0, 3)
    places = (site.length(0, 2) * width).counted().reshape(-1, 1, 1)
    return places.op("Mod", width).joined(places / width, axis=2).cast("float32")
