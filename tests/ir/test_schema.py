"""Operators' declarations, as MXNet words them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from partcheck.ir.schema import Attribute, parse_schema


@pytest.mark.parametrize(
    ("declared", "kind", "default", "choices"),
    [
        ("int, optional, default='1'", "int", "1", ()),
        ("int (non-negative), required", "int", None, ()),
        ("boolean or None, optional, default=None", "bool", "None", ()),
        ("Shape(tuple), optional, default=[]", "ints", "[]", ()),
        ("tuple of <float>, optional, default=[0.1,0.2]", "floats", "[0.1,0.2]", ()),
        ("{None, 'NCHW', 'NCW'},optional, default='None'", "choice", "None", ("NCHW", "NCW")),
        ("string, optional, default=''", "text", "", ()),
    ],
)
def test_a_declaration_gives_the_kind_the_default_and_the_choices(declared, kind, default, choices):
    schema = parse_schema("op", [("data", "NDArray-or-Symbol[]"), ("key", declared)], "")
    assert (schema.inputs, schema.is_variadic) == (("data",), True)
    assert schema.attributes == (Attribute("key", kind, default, choices),)


@given(st.lists(st.none() | st.integers(-99, 99), min_size=1, max_size=5))
def test_every_spelling_of_a_list_has_one_usual_form(values):
    spellings = str(values), str(tuple(values)), str(values).replace(" ", "").replace(",", "L,").replace("eL", "e")
    assert set(map(Attribute("axes", "ints", None).usual_spelling, spellings)) == {str(tuple(values))}
