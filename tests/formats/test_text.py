import pytest
from hypothesis import given
from hypothesis import strategies as st

from partcheck.errors import PartcheckError
from partcheck.formats.text import parse_op_list, parse_shape, read_op_list

NAMES = st.lists(st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,8}", fullmatch=True), min_size=1, unique=True)


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=5).map(tuple))
def test_a_shape_reads_the_same_however_it_is_typed(shape):
    spellings = [str(shape), str(list(shape)), *(glue.join(map(str, shape)) for glue in (",", "x", " x ", "×", " "))]
    assert {parse_shape(text) for text in spellings} == {shape}


@pytest.mark.parametrize("text", ["", "1,,3", "1,-3", "0,3", "1.5", "N,3"])
def test_what_is_no_shape_is_refused(text):
    with pytest.raises(PartcheckError, match="not a shape"):
        parse_shape(text)


@given(NAMES)
def test_an_op_list_reads_the_same_however_it_is_written(names):
    spellings = [
        *(glue.join(names) for glue in ("\n", "\r\n", "\r", ", ", ",", " ", "  # it's [fine] = yes\n")),
        f"op_names = {names!r}  # pasted",
        f"OPS: list[str] = [\n{''.join(f'    u{name!r},{chr(10)}' for name in names)}]",
        repr(tuple(names)),
    ]
    assert {parse_op_list(text, "ops") for text in spellings} == {tuple(names)}


def test_a_byte_order_mark_is_not_part_of_the_first_name(tmp_path):
    (tmp_path / "ops.txt").write_text("sin\ncos\n", encoding="utf-8-sig")
    assert read_op_list(tmp_path / "ops.txt") == ("sin", "cos")


@pytest.mark.parametrize(("text", "cause"), [("# nothing\n", "empty"), ("sin/cos", "not an operator name")])
def test_what_is_no_op_list_is_refused(text, cause):
    with pytest.raises(PartcheckError, match=cause):
        parse_op_list(text, "ops")
