"""A finding as the terminal shows it."""

import re

import pytest
from nets import convnet

from partcheck.ir.builder import Builder
from partcheck.releases.defects import known_defect
from partcheck.render.terminal import report_lines
from partcheck.results import causes
from partcheck.results.finding import Finding, GuiltyNode
from partcheck.results.report import Report

WORST = "2 of 8 elements are off, and the worst, at [1], is 3; expected 2"


def wrong(name, op="BatchNorm"):
    return Finding(
        kind="values",
        route="bind",
        nodes=(name,),
        guilty=(GuiltyNode(name, op, "axis=2"),),
        cause=causes.wrong_values_from("fused"),
        message=f"Tensor {name} is wrong: error 0.5, where rounding explains 1e-05. {WORST}. Look at it.",
        worst=WORST,
    )


def lines(*findings):
    return [line.partition("  ")[2].strip() for line in report_lines(Report(findings=list(findings)).concluded())]


def test_a_finding_leads_with_what_and_where():
    shown = lines(wrong("norm"))
    start = shown.index("wrong values in norm")
    assert shown[start + 1 : start + 6] == [
        "norm  BatchNorm  axis=2",
        "error   0.5 of the largest value, where rounding explains 1e-05",
        f"worst   {WORST}",
        "why     Tensor norm is wrong. Look at it.",
        "seen    by route bind",
    ]


def test_one_cause_at_several_places_is_one_entry():
    shown = lines(wrong("a"), wrong("b"), wrong("c"), wrong("d", op="Pooling"))
    assert {"wrong values in a, and at 2 more places", "also    b; c", "wrong values in d"} <= set(shown)


def test_a_race_is_known_only_where_mxnet_is_known_to_race():
    race = wrong("a").but(cause=causes.RACE)
    assert "known defect" in known_defect(race, convnet(), "default", "1.9.1", is_regrouping=True)
    assert not known_defect(race, convnet(), "mine", "1.9.1", is_regrouping=False)
    assert not known_defect(wrong("a"), convnet(), "default", "1.9.1", is_regrouping=True)


@pytest.mark.parametrize("defect", ["axis", "dropped"])
def test_the_way_round_a_known_defect_works(check, defect):
    b = Builder()
    conv = b.op(
        "Convolution", "conv", b.data("data", (2, 4, 4, 4)), b.var("w"), kernel=(1, 1), num_filter=4, no_bias=True
    )
    if defect == "axis":
        last = b.op("BatchNorm", "norm", conv, *map(b.var, ("gamma", "beta", "mean", "var")), axis=2)
    else:
        last = b.op("elemwise_add", "sum", b.op("Activation", "relu", conv, act_type="relu"), conv)
    (finding,) = check(b.graph(last), "MKLDNN", route="bind", edges=False).findings
    (switch,) = re.findall(r"MXNET_\w+=1", finding.known)
    assert check(b.graph(last), "MKLDNN", route="bind", edges=False, env=switch).verdict == "equivalent"
