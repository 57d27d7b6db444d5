"""The reports of a quantised model."""

import json
from xml.etree import ElementTree

from playwright.sync_api import expect
from quantised_nets import INT8, layers

from partcheck.render.json_report import json_text
from partcheck.render.junit import junit_text
from partcheck.render.markdown import markdown_text
from partcheck.render.terminal import report_lines
from partcheck.results.finding import Finding
from partcheck.results.report import LayerPrecision, PrecisionRecord

HOSTILE = "</script><b>"


def test_the_text_reports_give_the_decibels_and_do_not_say_that_the_values_agree(check):
    report = check(layers("one", "two"), **INT8)
    db = json.loads(json_text(report))["runs"][0]["precision"]["db"]
    for text in ("\n".join(report_lines(report)), markdown_text(report)):
        assert f"; {db} dB" in text and "No kernel or range is at fault" in text and "values agree" not in text
    assert ElementTree.fromstring(junit_text(report)).find("*/*/property[@name='dB, route symbol']").get(
        "value"
    ) == str(db)


def test_the_page_plots_each_layer_and_leads_to_its_nodes(check, keeping, visit):
    report = check(layers("one", HOSTILE, "three"), **INT8)
    places = [layer.places for layer in report.runs[0].precision.layers]
    levels = [("one", None, None), (HOSTILE, -7.5, -8.0), ("three", 40.0, -9.0)]
    made = [LayerPrecision((name,), at, own, total) for at, (name, own, total) in zip(places, levels)]
    report.runs[0].precision = PrecisionRecord(-9.0, made)
    page = visit(report)
    own, total = (
        [tuple(map(float, mark[:-2].split())) for mark in page.get_attribute(f"#decibels {style}", "d").split("M")[1:]]
        for style in (".alone", ".total")
    )
    assert own[0][0] < own[1][0] < own[2][0] and own[0][1] < own[2][1] < own[1][1] < total[2][1]
    assert page.locator("#precision tbody .link").all_text_contents() == [HOSTILE, "three"]
    page.focus("#decibels")
    expect(page.locator("#layer-reading")).to_contain_text(f"{HOSTILE}: -7.5 dB on the same inputs, -8.0 dB against")
    page.press("#decibels", "End")
    page.press("#decibels", "Enter")
    expect(page.locator("#detail")).to_contain_text("three: 40.0 dB")
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 390")


def test_a_wrong_kernel_is_marked_among_the_layers(check, keeping, visit):
    report = check(layers("one", "two"), **INT8)
    assert "a wrong kernel" not in visit(report).inner_text("#precision tbody")
    guilty = report.runs[0].precision.layers[0]
    report.findings = [Finding(kind="values", route="symbol", message="It is wrong.", cause="", places=guilty.places)]
    page = visit(report)
    expect(page.locator("#precision tr.wrong")).to_contain_text([f"{guilty.own_db:.1f} dB, a wrong kernel"])
    assert page.get_attribute("#decibels .marks.wrong", "d").count("M") == 1


def test_a_float_model_has_no_such_plot(check, keeping, visit):
    expect(visit(check(layers("one"), "MKLDNN", route="symbol", edges=False)).locator("#precision")).to_be_hidden()
