import functools
import sys
from collections import defaultdict
from dataclasses import replace

import nets
import numpy as np
import pytest

from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import symbol_json
from partcheck.ir.blob import Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.releases.changes import CHANGES, explain, migrate_graph

sys.path.append(str(nets.ROOT / "tools"))
from release_cases import Case, array, normal, unit
from release_runner import RELEASES, agree, run_jobs


def pair(op, *inputs, miss, **attrs):
    """A case that the change affects, and a near miss: the same with other attributes, or another case."""
    hit = Case(op, inputs, attrs)
    return hit, replace(hit, attrs=attrs | miss) if isinstance(miss, dict) else miss


def deconvolution(rank, miss, **attrs):
    inputs = normal(2, 2, *(5,) * rank), normal(2, 2, *(3,) * rank)
    attrs, miss = ({key: (n,) * rank for key, n in each.items()} for each in ({"kernel": 3, **attrs}, miss))
    return pair("Deconvolution", *inputs, num_filter=2, miss=miss, **attrs)


MAP = normal(2, 4, 5, 4)
CORNERS = unit(1, 12, 2) * 0.6
BOXES = np.concatenate([CORNERS, CORNERS + 0.3], axis=2)
ROIS = array([[0, 1, 1, 3, 3]])
WINDOW = {"kernel": (2, 2), "stride": (3, 3), "pool_type": "avg", "pooling_convention": "full"}
FILTER = {"kernel": (3, 3), "num_filter": 2, "no_bias": True}
DETECTIONS = array([[[-1, 0.9, 0, 0, 1, 1], [0, -0.5, 2, 2, 3, 3], [1, 0.5, 4, 4, 5, 5]]])
PROPOSAL = unit(1, 6, 4, 4), normal(1, 12, 4, 4) * 0.2, array([[64, 64, 1]])
EXAMPLES = {
    "padded-global-pool": pair(
        "Pooling", MAP, kernel=(3, 3), global_pool=True, pool_type="avg", pad=(1, 2), miss={"pad": (0, 0)}
    ),
    "norm-options": pair("norm", MAP, keepdims=True, miss={"keepdims": False}),
    "nms-low-scores": pair("_contrib_box_nms", DETECTIONS, miss=Case("_contrib_box_iou", [BOXES[0]] * 2, {})),
    "empty-average": pair("Pooling", normal(1, 2, 6, 6), **WINDOW, miss={"stride": (2, 2)}),
    "detections-past-topk": pair(
        "_contrib_MultiBoxDetection", unit(1, 3, 12), normal(1, 48), BOXES, nms_topk=4, miss={"nms_topk": 12}
    ),
    "proposal-ties": pair(
        "_contrib_Proposal", *PROPOSAL, scales=(2,), rpn_post_nms_top_n=40, rpn_min_size=24, miss=None
    ),
    "ranking-ties": pair("topk", np.round(normal(2, 40)), k=2, miss={"ret_typ": "value"}),
    "prelu-axis": pair(
        "LeakyReLU",
        MAP,
        normal(4),
        act_type="prelu",
        miss=Case("LeakyReLU", [normal(2, 4, 5, 5), normal(4)], {"act_type": "prelu"}),
    ),
    "psroi-on-cpu": pair("_contrib_PSROIPooling", MAP, ROIS, output_dim=1, pooled_size=2, spatial_scale=1, miss=None),
    "first-ratio": pair("_contrib_MultiBoxPrior", MAP, ratios=(2, 0.5), miss={"ratios": (1, 0.5)}),
    "nms-background": pair("_contrib_box_nms", DETECTIONS, id_index=0, miss={"id_index": -1}),
    "softmax-output-4d": pair("SoftmaxOutput", MAP, np.zeros_like(MAP), miss={"preserve_shape": True}),
    "dilated-deconvolution-2d": deconvolution(2, stride=2, dilate=2, miss={"stride": 1}),
    "deconvolution-target-2d": deconvolution(2, stride=2, target_shape=8, miss={"target_shape": 11}),
    "gelu-by-tanh": pair("LeakyReLU", MAP, act_type="gelu", miss={"act_type": "elu"}),
    "dilated-deconvolution-1d": deconvolution(1, stride=2, dilate=2, miss={"dilate": 1}),
    "deconvolution-target-1d": deconvolution(1, target_shape=5, miss={"target_shape": 7}),
    "layers-v1": pair(
        "Convolution_v1", MAP, normal(2, 4, 3, 3), **FILTER, miss=Case("Convolution", [MAP, normal(2, 4, 3, 3)], FILTER)
    ),
    "deformable-names": pair(
        "_contrib_DeformableConvolution", MAP, normal(2, 18, 3, 2), normal(2, 4, 3, 3), **FILTER, miss=None
    ),
    "pooling-v1": pair("Pooling_v1", MAP, **WINDOW, pad=(1, 0), miss=Case("Pooling", [MAP], WINDOW)),
    "group-norm-weights": pair(
        "GroupNorm",
        MAP,
        normal(2),
        unit(2),
        num_groups=2,
        miss=Case("GroupNorm", [MAP, *unit(2, 4)], {"num_groups": 4}),
    ),
    "adaptive-pool-default": pair("_contrib_AdaptiveAvgPooling2D", MAP, miss={"output_size": (1, 1)}),
    "sort-default-axis": pair("sort", MAP, miss={"axis": -1}),
}


def releases(change):
    return change.last, RELEASES[RELEASES.index(change.last) + 1]


def changes(case, old, new):
    return explain(case.graph, len(case.inputs), case.specs, old, new)


@functools.cache
def outcomes():
    """By change, release and role. Importing MXNet is the slow part, so each release is started once."""
    jobs = defaultdict(dict)
    for change in CHANGES:
        hit, miss = EXAMPLES[change.name]
        for release in releases(change):
            for role, case in {"hit": hit, "miss": miss or hit}.items():
                jobs[release][change.name, release, role] = symbol_json(case.graph), case.feeds
        old, new = releases(change)
        migrated = migrate_graph(hit.graph, hit.specs, old, new).graph
        jobs[new][change.name, new, "migrated"] = symbol_json(migrated), hit.feeds
    return {key: got for release, each in jobs.items() for key, got in zip(each, run_jobs(release, [*each.values()]))}


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.name)
@pytest.mark.mxnet
def test_a_change_is_real_and_its_rewrite_undoes_it(change):
    (hit, miss), (old, new) = EXAMPLES[change.name], releases(change)
    ran = {key[1:]: outcome for key, outcome in outcomes().items() if key[0] == change.name}
    assert changes(hit, old, new) == changes(hit, new, old) == [change]
    assert not isinstance(ran[old, "hit"], str)
    assert not agree(ran[old, "hit"], ran[new, "hit"])
    assert agree(ran[old, "hit"], ran[new, "migrated"]) == (change.rewrite is not None)

    migration = migrate_graph(hit.graph, hit.specs, old, new)
    assert (migration.rewritten if change.rewrite else migration.unrepairable) == {len(hit.inputs): change}
    assert migration.graph.input_names() == hit.graph.input_names()
    assert migration.graph.label(migration.graph.heads[0]) == "node"

    if miss:  # Some changes affect every node of their operators.
        assert changes(miss, old, new) == []
        assert agree(ran[old, "miss"], ran[new, "miss"])


def test_the_manual_lists_every_change():
    page = (nets.ROOT / "docs" / "release-changes.md").read_text()
    assert [change.name for change in CHANGES if f"`{change.name}`" not in page] == []


def test_a_change_that_came_and_went_does_not_affect_the_releases_around_it():
    assert changes(EXAMPLES["prelu-axis"][0], "1.2.1", "1.4.1") == []


def test_the_new_behaviour_is_not_rewritten_for_an_old_release():
    case = EXAMPLES["first-ratio"][0]
    migration = migrate_graph(case.graph, case.specs, "1.9.1", "1.4.1")
    assert (migration.graph, migration.rewritten, [*migration.unrepairable]) == (case.graph, {}, [1])


def test_two_changes_to_one_node_are_both_undone():
    case = EXAMPLES["nms-background"][0]
    node = migrate_graph(case.graph, case.specs, "1.1.0", "2.0.0").graph.nodes[-1]
    assert {"valid_thresh", "background_id"} <= node.attrs.keys()


def test_readers_follow_a_rewritten_node():
    net = Builder()
    pool = net.op("Pooling", "pool", net.var("data"), kernel=(3, 3), global_pool=True, pad=(1, 0))
    graph = net.graph(net.op("relu", "after", pool), pool)
    migrated = migrate_graph(graph, {Tensor(0): Spec.of(MAP)}, "1.0.0", "1.9.1").graph
    assert [node.name for node in migrated.nodes] == ["data", "pool_padded", "pool_window2", "pool", "after"]
    assert (migrated.nodes[-1].inputs, migrated.heads) == ((Tensor(3),), (Tensor(4), Tensor(3)))


def test_a_word_is_not_a_version():
    with pytest.raises(PartcheckError, match="not a version"):
        changes(EXAMPLES["first-ratio"][0], "latest", "1.9.1")


def test_a_node_whose_input_has_no_fixed_shape_is_left_as_it_is():
    b = Builder()
    data, mask = b.var("data"), b.var("mask")
    graph = b.graph(b.op("sort", "sorted", b.op("_contrib_boolean_mask", "kept", data, mask)))
    specs = {data: Spec((4, 3), "float32"), mask: Spec((4,), "float32")}
    assert migrate_graph(graph, specs, "1.9.1", "2.0.0b1").graph == graph
