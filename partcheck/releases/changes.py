"""The operators whose inference results changed between releases, as measured by tools/survey_releases.py."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from partcheck.errors import PartcheckError
from partcheck.ir.blob import Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Tensor
from partcheck.releases import rewrites
from partcheck.releases.site import Site


@dataclass(frozen=True)
class Change:
    name: str
    ops: tuple[str, ...]
    #: The last release with the old behaviour. Releases that differ only in their third number count as one.
    last: str
    summary: str
    applies: Callable[[Site], bool] = lambda site: True
    rewrite: rewrites.Rewrite | None = None
    #: The first release with the old behaviour, if those before it had the new one.
    first: str = "0.0"
    #: Whether the rewrite holds only for the spatial sizes that it was made for.
    fixes_shape: bool = False
    #: Whether only some data shows the change, so that a node that it applies to may well give the same results.
    depends_on_values: bool = False

    def is_old(self, version: str) -> bool:
        return _series(self.first) <= _series(version) <= _series(self.last)


@dataclass(frozen=True)
class Migration:
    graph: Graph
    #: By place in the given graph, the first change of each kind. A node with several changes can be in both.
    rewritten: dict[int, Change]
    unrepairable: dict[int, Change]


def _has_window_at_edge(site: Site) -> bool:
    is_full_average = site.text("pool_type") == "avg" and site.text("pooling_convention") == "full"
    if not is_full_average or site.node.flag("global_pool") or len(site.shape) > 4:
        return False
    axes = zip(site.shape[2:], site.spatial("kernel", 1), site.spatial("stride", 1), site.spatial("pad", 0))
    return any(-((kernel - n - 2 * pad) // stride) * stride == n + 2 * pad for n, kernel, stride, pad in axes)


def _has_norm_options(site: Site) -> bool:
    return bool(site.reals("axis")) or site.node.flag("keepdims") or site.number("ord", 2) != 2


def _limits_suppression(site: Site) -> bool:
    return 0 < site.number("nms_topk", -1) < site.shape[-1] and 0 < site.number("nms_threshold", 0.5) <= 1


def _on_mkldnn(site: Site, rank: int) -> bool:
    """Wheels have MKLDNN's kernels from 1.7, and use them for some ranks of float32."""
    return site.inputs[0].dtype == "float32" and len(site.shape) == rank


def _strides_and_dilates(site: Site) -> bool:
    return any(min(axis) > 1 for axis in zip(site.spatial("stride", 1), site.spatial("dilate", 1)))


def _pads_for_target(site: Site) -> bool:
    return site.target_margins()[0] != site.spatial("pad", 0)


def _spans_sample(site: Site) -> bool:
    has_axis = site.node.flag("multi_output") or site.node.flag("preserve_shape")
    return _on_mkldnn(site, 4) and not has_axis and site.shape[1:3] != (1, 1)


#: In the order of their releases, which is the order in which one node's rewrites are made.
CHANGES = (
    Change(
        "padded-global-pool",
        ("Pooling", "Pooling_v1"),
        "1.1.0",
        "Up to 1.1, global pooling moved its window back by `pad`; since 1.2 it ignores `pad`.",
        lambda site: site.node.flag("global_pool") and any(site.spatial("pad", 0)),
        rewrites.shift_global_window,
    ),
    Change(
        "norm-options",
        ("norm",),
        "1.1.0",
        "Up to 1.1, norm ignored `axis`, `keepdims` and `ord`; since 1.2 it reads them.",
        _has_norm_options,
        rewrites.norm_of_everything,
    ),
    Change(
        "nms-low-scores",
        ("_contrib_box_nms",),
        "1.2.1",
        "Up to 1.2, box_nms kept boxes of any score; since 1.3 it drops those that score 0 or less.",
        lambda site: "valid_thresh" not in site.node.attrs,
        rewrites.keep_every_score,
        depends_on_values=True,
    ),
    Change(
        "empty-average",
        ("Pooling",),
        "1.2.1",
        "Up to 1.2, average pooling gave NaN for a window that starts where the padding ends; since 1.3, 0.",
        _has_window_at_edge,
    ),
    Change(
        "detections-past-topk",
        ("_contrib_MultiBoxDetection",),
        "1.2.1",
        "Up to 1.2, MultiBoxDetection left unsorted detections past row `nms_topk`; since 1.3 their class is -1.",
        _limits_suppression,
        depends_on_values=True,
    ),
    Change(
        "proposal-ties",
        ("_contrib_Proposal", "_contrib_MultiProposal"),
        "1.2.1",
        "Up to 1.2, proposals of equal score, such as those below `rpn_min_size`, came in any order; "
        "since 1.3 they keep theirs.",
        depends_on_values=True,
    ),
    Change(
        "ranking-ties",
        ("topk", "argsort"),
        "1.2.1",
        "Up to 1.2, topk and argsort ranked equal values by position; since 1.3 they come in any order.",
        lambda site: site.text("ret_typ") != "value",
        depends_on_values=True,
    ),
    Change(
        "prelu-axis",
        ("LeakyReLU",),
        "1.3.1",
        "In 1.3, PReLU laid its slopes along the last axis of their length; before and since, along the channels.",
        lambda site: site.text("act_type") == "prelu" and site.last_slope_axis() > 1,
        rewrites.slopes_along_last_match,
        first="1.3.0",
    ),
    Change(
        "psroi-on-cpu",
        ("_contrib_PSROIPooling",),
        "1.3.1",
        "Up to 1.3, PSROIPooling on a CPU filled its output with the lowest float; since 1.4 it pools.",
    ),
    Change(
        "first-ratio",
        ("_contrib_MultiBoxPrior",),
        "1.4.1",
        "Up to 1.4, MultiBoxPrior took its first ratio to be 1; since 1.5 it uses the given one.",
        lambda site: site.number("ratios", 1) != 1,
        rewrites.square_first_ratio,
    ),
    Change(
        "nms-background",
        ("_contrib_box_nms",),
        "1.4.1",
        "Up to 1.4, box_nms kept boxes of class -1; since 1.5 it drops them as background.",
        lambda site: site.number("id_index", -1) >= 0 and "background_id" not in site.node.attrs,
        rewrites.keep_every_class,
        depends_on_values=True,
    ),
    Change(
        "softmax-output-4d",
        ("SoftmaxOutput", "Softmax"),
        "1.6.0",
        "Up to 1.6, SoftmaxOutput normalised each 4-D sample as a whole; since 1.7, with MKLDNN, only the last axis.",
        _spans_sample,
        rewrites.softmax_over_sample,
    ),
    Change(
        "dilated-deconvolution-2d",
        ("Deconvolution",),
        "1.6.0",
        "Up to 1.6, a 2-D Deconvolution with both stride and dilation summed the wrong cells; "
        "since 1.7, with MKLDNN, it is right.",
        lambda site: _on_mkldnn(site, 4) and _strides_and_dilates(site),
    ),
    Change(
        "deconvolution-target-2d",
        ("Deconvolution",),
        "1.6.0",
        "Up to 1.6, a 2-D Deconvolution worked out its padding from `target_shape`; "
        "since 1.7, with MKLDNN, it fails unless `pad` matches.",
        lambda site: _on_mkldnn(site, 4) and _pads_for_target(site),
        rewrites.explicit_margins,
        fixes_shape=True,
    ),
    Change(
        "gelu-by-tanh",
        ("LeakyReLU",),
        "1.7.0",
        "In 1.7, with MKLDNN, GELU was approximated by tanh, to within 0.0005; before and since, it is exact.",
        lambda site: site.text("act_type") == "gelu" and site.inputs[0].dtype == "float32",
        rewrites.gelu_by_tanh,
        first="1.7.0",
        depends_on_values=True,
    ),
    Change(
        "dilated-deconvolution-1d",
        ("Deconvolution",),
        "1.8.0",
        "Up to 1.8, a 1-D Deconvolution with both stride and dilation summed the wrong cells; "
        "since 1.9, with MKLDNN, it is right.",
        lambda site: _on_mkldnn(site, 3) and _strides_and_dilates(site),
    ),
    Change(
        "deconvolution-target-1d",
        ("Deconvolution",),
        "1.8.0",
        "Up to 1.8, a 1-D Deconvolution worked out its padding from `target_shape`; "
        "since 1.9, with MKLDNN, it fails unless `pad` matches.",
        lambda site: _on_mkldnn(site, 3) and _pads_for_target(site),
        rewrites.explicit_margins,
        fixes_shape=True,
    ),
    Change(
        "layers-v1",
        ("BatchNorm_v1", "Convolution_v1"),
        "1.9.1",
        "BatchNorm_v1 and Convolution_v1 exist up to 1.9; 2.0 has only their successors.",
        rewrite=rewrites.drop_v1,
    ),
    Change(
        "deformable-names",
        ("_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution"),
        "1.9.1",
        "Up to 1.9, the deformable convolutions were in `contrib`; since 2.0 they are in `npx`.",
        rewrite=rewrites.deformable_as_npx,
    ),
    Change(
        "pooling-v1",
        ("Pooling_v1",),
        "1.9.1",
        "Pooling_v1 exists up to 1.9; 2.0 has only Pooling, which treats padding differently.",
        rewrite=rewrites.pool_as_v1,
    ),
    Change(
        "group-norm-weights",
        ("GroupNorm",),
        "1.9.1",
        "Up to 1.9, GroupNorm had a gamma and a beta for each group; since 2.0 it needs them for each channel.",
        lambda site: site.number("num_groups", 1) != site.shape[1],
        rewrites.repeat_group_weights,
    ),
    Change(
        "adaptive-pool-default",
        ("_contrib_AdaptiveAvgPooling2D",),
        "1.9.1",
        "Up to 1.9, AdaptiveAvgPooling2D without `output_size` gave one cell; since 2.0 it fails.",
        lambda site: not site.reals("output_size"),
        rewrites.explicit_output_size,
    ),
    Change(
        "sort-default-axis",
        ("sort",),
        "1.9.1",
        "Up to 1.9, sort without `axis` took the last; since 2.0 it fails to bind.",
        lambda site: "axis" not in site.node.attrs,
        rewrites.explicit_sort_axis,
    ),
)


def explain(graph: Graph, place: int, specs: Mapping[Tensor, Spec], old: str, new: str) -> list[Change]:
    """The changes that affect a node between two versions, given in either order."""
    node = graph.nodes[place]
    if not all(source in specs for source in node.inputs):  # A shape that depends on values leaves nothing to go by.
        return []
    between = [change for change in CHANGES if node.op in change.ops and change.is_old(old) != change.is_old(new)]
    return [change for change in between if change.applies(_site(graph, place, specs))]


def migrate_graph(graph: Graph, specs: Mapping[Tensor, Spec], old: str, new: str) -> Migration:
    """The graph with which `new` computes what `old` did. Rewrites only restore a change's old behaviour."""
    # Helpers go after the given nodes, so that places hold until the graph is ordered again.
    builder = Builder()
    builder.nodes.extend(graph.nodes)
    rewritten: dict[int, Change] = {}
    unrepairable: dict[int, Change] = {}
    for place, _ in graph.operators():
        for change in explain(graph, place, specs, old, new):
            node = builder.nodes[place]
            if change.rewrite is None or not change.is_old(old):
                unrepairable.setdefault(place, change)
            elif node.op in change.ops:  # Otherwise an earlier rewrite has replaced the operator.
                builder.nodes[place] = change.rewrite(replace(_site(graph, place, specs), node=node), builder)
                rewritten.setdefault(place, change)
    return Migration(Graph.build(builder.nodes, graph.heads, graph.saved_by), rewritten, unrepairable)


def _site(graph: Graph, place: int, specs: Mapping[Tensor, Spec]) -> Site:
    node = graph.nodes[place]
    return Site(node, tuple(specs[source] for source in node.inputs))


def _series(version: str) -> tuple[int, int]:
    match = re.match(r"(\d+)\.(\d+)", version)
    if match is None:
        raise PartcheckError(f"{version!r} is not a version of MXNet. Write one as in 1.4.1.")
    return int(match[1]), int(match[2])
