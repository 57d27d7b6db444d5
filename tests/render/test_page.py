"""The page as a reader uses it, on reports made by hand."""

from itertools import combinations

import numpy as np
import pytest
from nets import convnet
from playwright.sync_api import expect

from partcheck.ir.blob import Blob
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.ir.partition import Region
from partcheck.numerics.judgement import Judgement, Status
from partcheck.results import causes
from partcheck.results.detail import ReportDetail, RunDetail, attach
from partcheck.results.detections import read_detections
from partcheck.results.finding import Finding
from partcheck.results.report import Cause, DataRecord, Entry, Gone, Report, Run, Search
from partcheck.results.verdict import Obligation

NET = convnet()
PLACE = {node.name: place for place, node in enumerate(NET.nodes)}
COMMAND = "partcheck verify 'a model-symbol.json' --backend default --ops Convolution,BatchNorm --shape data=1,3,8,8"
PHONE = {"width": 360, "height": 800}


def fault(**fields):
    usual = {"kind": "values", "route": "bind", "message": "It is wrong.", "cause": causes.WRONG_VALUES}
    return Finding(**usual | {"stage": "pass 1", "error": 0.25, "budget": 1e-5, "command": COMMAND} | fields)


def drawn(*findings, graph=NET, measured=None, picture=None, detections=None):
    """Two runs, of which the first has the faults. Each tensor is identical unless `measured` says otherwise."""
    places = [place for place, _ in graph.operators()]
    judgements = {Tensor(n): (measured or {}).get(graph.nodes[n].name, Judgement(Status.IDENTICAL)) for n in places}
    report = Report(
        model="model-symbol.json",
        findings=list(findings),
        runs=[Run(route="bind", outcome="different", scenarios=["data"]), Run(route="symbol")],
        data=[DataRecord("data", (1,), "float32", "given")],
        command=COMMAND,
    )
    region = Region("fused_0", "fused", tuple(places[:3]), frozenset())
    run = RunDetail((region,), tuple(graph.input_names()), judgements, detections)
    attach(report, ReportDetail(graph, {}, (run, run), picture))
    return report.concluded()


def wrong_twice():
    measured = {"two_relu": Judgement(Status.WRONG, 0.5, 1e-5), "scores": Judgement(Status.ROUNDING, 2e-7, 1e-5)}
    return drawn(fault(places=(PLACE["two_relu"],)), measured=measured)


def chain(*names):
    b = Builder()
    x = b.var("data")
    for name in names:
        x = b.op("sin", name, x)
    return b.graph(x)


def long_chain(length=60):
    return drawn(graph=chain(*(f"node{n}" for n in range(length))))


def sweep():
    finding = fault(ops=("Convolution", "BatchNorm"))
    cause = Cause(cause=finding.cause, count=7, finding=finding, model="net")
    search = Search(unit="op list", tried=20, outcomes={"different": 7, "equivalent": 13}, causes=[cause])
    return Report(model="net", findings=[finding], search=search, command=COMMAND).concluded()


def gate():
    new, known = fault(entry="resnet", message="A fresh one."), fault(message="An old one.", cause=causes.RACE)
    entries = [
        Entry(name="resnet", outcome="different", new=[new], known=[known], command=COMMAND),
        Entry(
            name="ssd",
            outcome="equivalent",
            gone=[Gone(causes.INPUT_ORDER, "shape", ("data",), ("bind",))],
            command=COMMAND,
        ),
    ]
    return Report(model="partcheck.toml", findings=[new], entries=entries).concluded()


def find(page, text):
    page.fill("#find", text)
    page.press("#find", "Enter")
    return page.locator("#detail h3").first


def rows(page, table):
    return [row.locator("td").all_text_contents() for row in page.locator(f"{table} tbody tr").all()]


def rectangles(page, selector):
    return page.locator(selector).evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")


def overlap(a, b):
    return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]


@pytest.mark.parametrize(
    ("fields", "tensor", "label"),
    [
        ({"cause": causes.RACE, "names": (NET.label(NET.heads[0]),)}, "scores", "as a user runs it"),
        ({"scenario": "edges", "places": (PLACE["scores"],)}, "scores", "on other values"),
        ({"scenario": "gradients", "kind": "gradients", "names": ("scores_bias",)}, "gradient of scores_bias", "fault"),
    ],
)
def test_a_fault_that_the_forward_passes_miss_is_plotted_and_not_called_identical(visit, fields, tensor, label):
    page = visit(drawn(fault(**fields)))
    [(name, error, _, measured_in, result)] = rows(page, "#largest")
    assert (name, error, result) == (tensor, "0.25", "wrong") and label in measured_in
    expect(page.locator(".caution")).to_contain_text("Fault 1")
    find(page, "scores")
    expect(page.locator("#detail")).not_to_contain_text("identical")
    page.select_option("#run", index=1)
    find(page, "scores")
    expect(page.locator("#detail")).to_contain_text("identical")
    expect(page.locator(".caution")).to_have_count(0)


def test_after_a_race_that_crashes_no_tensor_is_called_identical(visit):
    page = visit(drawn(fault(kind="crash", cause="a crash", error=None, runs=3)))
    expect(page.locator(".caution")).to_be_visible()
    assert "identical" not in page.inner_text("body")


def test_two_errors_of_one_tensor_each_have_a_label(visit):
    page = visit(wrong_twice())
    find(page, "two_relu")
    expect(page.locator("#detail dd p")).to_contain_text(["(fault 1, pass 1): wrong, error 0.25", "(worst forward"])


def test_the_largest_errors_are_listed_and_lead_to_their_nodes(visit):
    page = visit(wrong_twice())
    assert [row[:2] for row in rows(page, "#largest")] == [
        ["two_relu", "0.5"],
        ["two_relu", "0.25"],
        ["scores", "2e-07"],
    ]
    page.click("#largest >> text=scores")
    expect(page.locator(".found title")).to_have_text("scores")


def test_a_sweep_shows_its_counts_and_op_lists(visit):
    page = visit(sweep())
    expect(page.locator(".counts span")).to_have_text(["7 different", "13 equivalent"])
    assert rows(page, "#search") == [["wrong values", "7", "Convolution, BatchNorm", "net"]]
    page.click("#search a")
    expect(page.locator(":target")).to_contain_text("It is wrong.")


def test_a_gate_leads_to_what_is_new_known_and_gone(visit):
    page = visit(gate())
    assert rows(page, "#entries") == [
        ["resnet", "1 new", "1 known", "", "different"],
        ["ssd", "", "", "1 gone", "equivalent"],
    ]
    expect(page.locator("article")).to_have_count(2)
    for link, text in (("1 new", "A fresh one."), ("1 known", "An old one."), ("1 gone", causes.INPUT_ORDER)):
        page.click(f"#entries >> text={link}")
        expect(page.locator(":target")).to_contain_text(text)


@pytest.mark.parametrize("report", [wrong_twice, sweep, gate])
def test_a_phone_needs_no_sideways_scrolling(visit, report):
    page = visit(report())
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert max(each["right"] for each in rectangles(page, "td, code, button")) <= PHONE["width"]


def test_labels_on_a_phone_keep_their_size_and_do_not_overlap(visit):
    picture = Blob.of(np.zeros((100, 200, 3), "uint8"))
    crowd = [Blob.of(np.array([[[n, 0.5, 10 + n, 10, 90, 90] for n in range(12)]], "float32"))]
    graph = chain(*(f"{'W' * 40}{n}" for n in range(300)))
    page = visit(drawn(graph=graph, picture=picture, detections=read_detections(crowd, crowd, picture)))
    page.set_viewport_size(PHONE)
    page.reload()
    for selector in ("#plot text", ".label:visible"):
        labels = rectangles(page, selector)
        assert len(labels) > 8 and min(each["height"] for each in labels) > 10
        assert not any(overlap(*pair) for pair in combinations(labels, 2))
    assert max(each["width"] for each in rectangles(page, ".node text")) < rectangles(page, ".node rect")[0]["width"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_follows_the_readers_theme(visit, scheme):
    page = visit(wrong_twice())
    page.emulate_media(color_scheme=scheme)

    def is_dark(selector, style):
        return page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{style}.match(/\\d+/g)[1] < 128")

    grounds = [is_dark("section", "backgroundColor"), is_dark(".region rect", "fill"), is_dark(".node rect", "fill")]
    assert {*grounds, not is_dark("body", "color"), not is_dark(".node text", "fill")} == {scheme == "dark"}
    expect(page.locator(".copy").first).to_have_css("border-top-style", "solid")


def test_the_keyboard_reaches_the_plot_and_steps_through_it(visit):
    page = visit(wrong_twice())
    page.focus("#fault-list button")
    page.keyboard.press("Tab")
    expect(page.locator("#plot")).to_be_focused()
    expect(page.locator("#reading")).to_contain_text("two_relu")
    for key in ("End", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".found title")).to_have_text("three_relu")


def test_a_button_copies_the_command(visit):
    page = visit(sweep())
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("article .copy")
    expect(page.locator("article .copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == COMMAND


def test_dragging_moves_the_graph_and_picks_nothing(visit):
    page = visit(long_chain())
    node = page.locator(".node", has_text="node5").first
    node.hover()
    before = node.bounding_box()
    page.mouse.down()
    page.mouse.move(before["x"] + before["width"] / 2, before["y"] + before["height"] / 2 - 100, steps=4)
    page.mouse.up()
    assert node.bounding_box()["y"] == pytest.approx(before["y"] - 100, abs=2)
    expect(page.locator(".found")).to_have_count(0)


@pytest.mark.parametrize("length", [20, 2000])
def test_fit_shows_the_whole_graph(visit, length):
    page = visit(long_chain(length))
    page.click("#fit")
    graph, viewport = rectangles(page, "#graph")[0], rectangles(page, "#viewport")[0]
    assert 0.9 * viewport["height"] < graph["height"] <= viewport["height"]
    assert page.locator("#graph *").count() < 200


def test_zooming_keeps_the_selected_node_in_view(visit):
    page = visit(long_chain())
    page.click(".node:has-text('node9')")
    for button in ["#zoom-in"] * 2 + ["#zoom-out"] * 9 + ["#zoom-in"] * 9:
        page.locator(button).dispatch_event("click")
        assert overlap(rectangles(page, "#graph .found")[0], rectangles(page, "#viewport")[0])


def test_find_knows_regions_and_weights(visit):
    page = visit(drawn())
    expect(find(page, "fused")).to_have_text("fused_0")
    expect(page.locator(".region.found")).to_be_in_viewport()
    expect(find(page, "two_conv_weight")).to_have_text("two_conv_weight")
    expect(page.locator(".found title")).to_have_text("two_conv")
    find(page, "absent")
    expect(page.locator("#matches")).to_have_text("no match")


def test_find_prefers_an_exact_match(visit):
    page = visit(drawn(graph=chain("conv10", "conv1", "conv11")))
    assert [find(page, "conv1").inner_text() for _ in range(4)] == ["conv1", "conv10", "conv11", "conv1"]


def test_after_back_the_box_and_the_page_show_the_same_run(visit):
    page = visit(wrong_twice())
    page.select_option("#run", index=1)
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#run option:checked")).to_contain_text("symbol")
    expect(page.locator(".runs .current")).to_contain_text("symbol")


def test_fit_and_then_zoom_ends_on_nodes(visit):
    page = visit(long_chain(300))
    page.click("#fit")
    for _ in range(16):
        page.click("#zoom-in")
    frame = page.locator("#viewport").bounding_box()
    tops = [node.bounding_box()["y"] for node in page.locator("#graph .node").all()]
    assert any(frame["y"] < top < frame["y"] + frame["height"] for top in tops)


def test_a_fault_in_the_overview_can_be_clicked(visit):
    page = visit(drawn(fault(places=(150,)), graph=chain(*(f"node{n}" for n in range(300)))))
    page.click("#fit")
    page.locator("#graph .outlines.blamed").click(force=True)
    expect(page.locator("#detail")).to_contain_text("It is wrong.")


def test_show_in_graph_shows_every_node_of_a_fault(visit):
    page = visit(drawn(fault(places=(5, 10, 15, 20, 25)), graph=chain(*(f"node{n}" for n in range(60)))))
    page.click("[data-fault]")
    expect(page.locator("#viewport")).to_be_focused()
    expect(page.locator("#graph .found")).to_have_count(5)
    for node in page.locator("#graph .found").all():
        expect(node).to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(page.locator("#graph .found")).to_have_count(0)


def test_control_and_the_wheel_zoom(visit):
    page = visit(long_chain())
    before = float(page.locator("#graph").get_attribute("height"))
    page.locator("#viewport").hover()
    page.keyboard.down("Control")
    page.mouse.wheel(0, 100)
    expect(page.locator("#graph")).to_have_attribute("height", f"{before * 0.8}".removesuffix(".0"))


def test_a_click_on_a_region_lists_its_nodes_and_a_long_list_opens(visit):
    page = visit(drawn(fault(places=tuple(range(5, 55))), graph=chain(*(f"node{n}" for n in range(60)))))
    page.locator("#viewport").evaluate("viewport => viewport.scrollTo(0, 0)")
    page.locator("#graph .region").click()
    expect(page.locator("#detail h3")).to_have_text("fused_0")
    page.click("#fault-list button")
    page.get_by_role("button", name="and 10 more").click()
    expect(page.locator("#detail")).to_contain_text("node53")


def test_the_ledger_says_what_was_left_out(visit):
    report = wrong_twice()
    report.checks = [Obligation(check="reshape", outcome="skipped", option="--scenario reshape", required=False)]
    page = visit(report)
    page.click("#ledger summary")
    expect(page.locator("#ledger")).to_contain_text("--scenario reshape")


def test_a_node_that_passes_a_fault_on_is_not_called_wrong(visit):
    measured = {"guilty": Judgement(Status.WRONG, 0.25, 1e-5), "copy": Judgement(Status.WRONG, 1.5, 1e-5)}
    page = visit(drawn(fault(places=(1,)), graph=chain("guilty", "copy"), measured=measured))
    assert [(row[0], row[-1]) for row in rows(page, "#largest")] == [
        ("guilty", "wrong"),
        ("copy", "off because of an earlier fault"),
    ]
    expect(page.locator("#largest tr.wrong")).to_have_count(1)


def test_a_faults_table_breaks_no_word_on_a_phone(visit):
    table = (("input", "expected", "found"), ("stage3_conv0_weight", "(256, 128, 3, 3)", "Convolution"))
    page = visit(drawn(fault(table=table)))
    page.set_viewport_size(PHONE)
    lines = """cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    }"""
    words = [cell for cell in page.locator("article th, article td").all() if " " not in cell.inner_text()]
    assert [cell.evaluate(lines) for cell in words] == [1] * 5
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_labels_lie_over_the_boxes_and_a_line_ties_each_to_its_own(visit):
    picture = Blob.of(np.zeros((100, 200, 3), "uint8"))
    crowd = [Blob.of(np.array([[[n, 0.5, 10 + n, 10, 90, 90] for n in range(6)]], "float32"))]
    figure = visit(drawn(picture=picture, detections=read_detections(crowd, crowd, picture))).locator("figure").first
    painted = figure.locator("svg > *").evaluate_all("all => all.map(each => each.tagName)")
    assert painted == ["use", *["g"] * 6, *["text"] * 6]
    ends, starts = (
        figure.locator(tag).evaluate_all(f"all => all.map(each => {keys}.map(key => each.getAttribute(key)))")
        for tag, keys in (("line", ["x2", "y2"]), ("text", ["x", "y"]))
    )
    assert sorted(ends) == sorted(starts)
