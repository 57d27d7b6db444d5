import json

import pytest
from quantised_nets import BACKEND, leaky

from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import write_symbol
from partcheck.gate.file import read_gate
from partcheck.gate.run import run_gate

CHECK = f'[[check]]\nmodel = "m.json"\nbackend = "{BACKEND}"\nedges = false\n'
PLAIN = f"m.json backend={BACKEND}"


@pytest.fixture
def file(tmp_path):
    def file(text):
        (tmp_path / "partcheck.toml").write_text(text)
        return tmp_path / "partcheck.toml"

    return file


@pytest.mark.parametrize(
    ("quantize", "settings"),
    [
        ("{}", [""]),
        ('{ quantize_mode = "full", num_calib_examples = 8 }', ["num_calib_examples:8;quantize_mode:full"]),
        ('{ calib_mode = ["naive", "none"] }', ["calib_mode:naive", "calib_mode:none"]),
        ('[{}, { calib_mode = "none" }]', ["", "calib_mode:none"]),
        ('["calib_mode=none"]', ["calib_mode:none"]),
        ('{ excluded_sym_names = ["b", "a"] }', ["excluded_sym_names:a,b"]),
        ('{ excluded_sym_names = [[], ["a"]] }', ["", "excluded_sym_names:a"]),
    ],
)
def test_each_setting_is_an_entry_with_a_name_of_its_own(file, quantize, settings):
    names = [check.name for check in read_gate(file(f"{CHECK}quantize = {quantize}")).checks]
    assert names == [PLAIN + f" quantize={setting}" * bool(setting) for setting in settings]


def test_settings_reach_only_the_backends_that_quantise(file):
    text = '[defaults]\nmodel = "m.json"\nquantize.calib_mode = ["naive", "none"]\n'
    text += f'[[check]]\nbackend = ["MKLDNN", "{BACKEND}"]'
    checks = read_gate(file(text + '\n[[check]]\ncandidate = "int8.json"')).checks
    assert [check.options.quantize.get("calib_mode") for check in checks] == [None, "naive", "none", None]
    with pytest.raises(PartcheckError, match="check 1: quantize needs a backend that quantises"):
        read_gate(file(CHECK.replace(BACKEND, "MKLDNN") + 'quantize.calib_mode = "none"'))


def test_a_range_fault_is_known_by_its_size_and_fails_again_once_it_has_grown(session, file, tmp_path):
    write_symbol(tmp_path / "m.json", leaky())
    gate, baseline = file(CHECK), tmp_path / "partcheck-baseline.json"
    assert run_gate(session, gate, None, None, update=True).entries[0].outcome == "known"
    stored = json.loads(baseline.read_text())
    [fault] = stored["entries"][PLAIN]["faults"]
    assert fault["kind"] == "range" and fault["sizes"][0]["nodes"] == ["act", "first"]
    fault["sizes"][0]["error"] /= 10
    baseline.write_text(json.dumps(stored))
    [finding] = run_gate(session, gate, None, None, update=False).findings
    assert finding.message.startswith("A known fault has grown")
