import subprocess
import sys

import numpy as np
from hypothesis import given
from nets import PICTURE, REORDERING_OPS, block, conv, convnet, graphs, reordered, reordered_shapes
from playwright.sync_api import expect

from partcheck.ir.blob import Blob
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.ir.partition import Region
from partcheck.numerics.judgement import Judgement, Status
from partcheck.render.html_report import html_text, order_rows
from partcheck.render.json_report import json_text
from partcheck.render.layout import place_on_grid
from partcheck.results.detail import ReportDetail, RunDetail, attach, detail_of
from partcheck.results.detections import read_detections
from partcheck.results.finding import Finding
from partcheck.results.report import BuildRecord, DataRecord, Report, Run

HOSTILE = "</script><b>[red]"
BLANK = Blob.of(np.zeros((100, 200, 3), "uint8"))


def found(page):
    return sorted(page.locator("#graph .found title").all_text_contents())


def faulty_chain(names, judgements=None):
    """The report on a chain in one region, whose last node is wrong."""
    b = Builder()
    x = b.var("data")
    for name in names:
        x = b.op("sin", name, x, note=name)
    text = names[-1]
    finding = Finding(
        kind="values", route="bind", places=(x.node,), message=text, cause="", table=((text,), (text,)), command=text
    )
    report = Report(
        model=text,
        findings=[finding],
        remarks=[text],
        runs=[Run(route="bind", outcome="different")],
        builds=[BuildRecord("both", "1.9.1", "")],
        data=[DataRecord("data", (1,), "float32", "given")],
    )
    region = Region(text, "fused", tuple(range(1, x.node + 1)), frozenset())
    attach(report, ReportDetail(b.graph(x), {}, (RunDetail((region,), (text,), judgements or {}),)))
    return report.concluded()


def detector():
    b = Builder()
    features = block(b, "stem", b.var("data"))
    anchors = b.op("_contrib_MultiBoxPrior", "anchors", features, sizes=(0.4,))
    classes = b.op("Reshape", "classes", conv(b, "class_conv", features, num_filter=3), shape=(0, 3, -1))
    offsets = b.op("Flatten", "offsets", conv(b, "offset_conv", features, num_filter=4))
    return b.graph(b.op("_contrib_MultiBoxDetection", "rows", b.op("softmax", "p", classes, axis=1), offsets, anchors))


def blobs(*arrays):
    return [Blob.of(np.array(array, "float32")) for array in arrays]


def test_clicking_a_fault_finds_its_nodes(cli, save, visit):
    flags = ["--backend", "MKLDNN", "--route", "bind", "--shape", "data=2,8,8,8", "--html", "report.html"]
    assert cli("verify", save(convnet(axis=2)), *flags).returncode == 1
    page = visit()
    expect(page.locator("#verdict")).to_have_text("different")
    expect(page.locator("article .repeat code")).to_contain_text("partcheck verify")
    expect(page.locator(".region.faulty:not(.open)")).to_have_count(1)
    page.click("[data-fault='0']")
    assert found(page) == ["two_conv", "two_norm", "two_relu"]
    for node in page.locator(".found").all():
        expect(node).to_be_in_viewport()
    expect(page.locator("#detail")).to_contain_text("where rounding explains")
    expect(page.locator(".variable title")).to_have_text(["data"])


def test_a_shape_fault_opens_on_its_run_and_finds_inputs_and_readers(keeping, check, visit):
    options = {"ops": REORDERING_OPS, "shape": reordered_shapes((3, 5)), "route": ["symbol", "bind"]}
    page = visit(check(reordered(), mxnet="1.4.1", static=True, **options))
    expect(page.locator("#run option:checked")).to_contain_text("different")
    page.click("#fault-list button")
    assert found(page) == ["scaled", "second", "third", "widened"]
    assert page.locator(".moved:visible td").all_text_contents() == ["1", "second", "third", "2", "third", "second"]
    page.select_option("#run", index=1 - page.evaluate("document.getElementById('run').selectedIndex"))
    expect(page.locator(".faulty")).to_have_count(0)


def test_a_region_opens_on_a_click_and_its_mark_leads_to_the_fault(visit):
    page = visit(faulty_chain(["first", "last"]))
    page.click(".region")
    expect(page.locator(".node title")).to_have_text(["data", "first", "last"])
    page.click(".region .badge")
    assert found(page) == ["last"]


def test_a_hostile_name_shows_as_text(visit):
    page = visit(faulty_chain([HOSTILE]))
    page.click("[data-fault='0']")
    expect(page.locator(".found text").first).to_have_text(HOSTILE)
    expect(page.locator("article .message dd >> nth=0")).to_have_text(HOSTILE)
    expect(page.locator("b")).to_have_count(0)


def test_an_error_replaces_an_earlier_page(cli, visit, tmp_path):
    (tmp_path / "report.html").write_text("equivalent")
    assert cli("verify", "absent.json", "--backend", "default", "--html", "report.html").returncode == 2
    page = visit()
    expect(page.locator("#verdict")).to_have_text("error")
    expect(page.locator("h1")).to_contain_text("absent.json")


def test_identical_and_infinite_errors_lie_outside_the_log_scale(visit):
    results = [Judgement(Status.IDENTICAL), Judgement(Status.ROUNDING, 1e-7, 1e-5), Judgement(Status.WRONG, np.inf, 1)]
    page = visit(faulty_chain(["a", "b", "c"], {Tensor(n): each for n, each in enumerate(results, 1)}))
    tops = [page.locator(f".marks.{kind}").bounding_box()["y"] for kind in ("wrong", "rounding", "identical")]
    assert tops[0] < tops[1] < tops[2]


def test_twenty_thousand_nodes_are_drawn_a_screenful_at_a_time(visit):
    judgements = {Tensor(n): Judgement(Status.ROUNDING, 1e-7, 1e-5) for n in range(1, 20_001)}
    page = visit(faulty_chain([f"node{n}" for n in range(20_000)], judgements))
    page.click("[data-fault='0']")
    assert found(page) == ["node19999"]
    expect(page.locator(".found")).to_be_in_viewport()
    assert page.locator(".node").count() < 100


def test_a_detector_gets_both_sides_boxes(keeping, check, visit):
    page = visit(check(detector(), "MKLDNN", shape={"data": (1, 3, 16, 16)}, route="bind"))
    expect(page.locator("figure:visible")).to_have_count(2)
    for side in page.locator("figure").all():
        assert side.locator(".box.shared").count() > 0


def test_a_classifier_gets_no_boxes(keeping, check):
    report = check(convnet(), "MKLDNN", shape={"data": (1, 3, 16, 16)}, route="bind")
    assert detail_of(report).runs[0].judgements
    assert 'id="detections"' not in html_text(report)
    assert "detail" not in json_text(report)


def test_two_models_with_other_outputs_still_get_a_graph(keeping, contrast, save, visit):
    b = Builder()
    report = contrast(save(convnet()), save(b.graph(block(b, "one", b.var("data")))), shape=PICTURE)
    page = visit(report)
    page.click("#fault-list button")
    assert "scores" in found(page)


def test_no_evidence_is_kept_unless_asked_for(check):
    assert detail_of(check(convnet(), shape=PICTURE, route="bind", static=True)) is None


def test_the_page_libraries_are_not_imported_unless_asked_for():
    code = "import sys, partcheck.cli.running, partcheck.commands.verify; print({'jinja2', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_box_that_moved_is_not_shared_and_a_dropped_row_is_no_box():
    ids, scores = [[[1], [2], [-1]]], [[[0.9], [0.8], [-1]]]
    ours, theirs = ([[[0, 0, 50, 50], [left, 0, 90, 90], [-1] * 4]] for left in (10, 30))
    boxes = read_detections(blobs(ids, scores, ours), blobs(ids, scores, theirs), BLANK).candidate
    assert [(box.category, box.is_shared) for box in boxes] == [(1, True), (2, False)]


def test_corners_that_are_shares_become_pixels():
    rows = blobs([[[0, 0.5, 0.25, 0.25, 0.5, 1]]])
    assert read_detections(rows, rows, BLANK).reference[0].corners == (50, 25, 100, 100)


def test_rows_of_six_without_class_ids_are_no_detections():
    rows = blobs(np.full((1, 4, 6), 0.5))
    assert read_detections(rows, rows, BLANK) is None


def test_inputs_that_stay_in_place_are_folded():
    rows = order_rows("abcdefgxy", "abcdefgyx")
    assert rows[2:] == ["3 more in the same places", (5, "f", "f"), (6, "g", "g"), (7, "x", "y"), (8, "y", "x")]


@given(graphs())
def test_edges_lead_down_and_cross_no_item(graph):
    edges = {(source.node, place) for place, node in graph.operators() for source in node.inputs}
    cells = place_on_grid(range(len(graph.nodes)), edges)
    assert len(set(cells.values())) == len(graph.nodes)
    for source, reader in edges:
        (top, column), (bottom, _) = cells[source], cells[reader]
        assert top < bottom
        assert not {(row, column) for row in range(top + 1, bottom)} & set(cells.values())


def test_regions_that_feed_each_other_are_still_placed():
    assert place_on_grid([0, 1], [(0, 1), (1, 0)]) == {0: (0, 0), 1: (1, 0)}
