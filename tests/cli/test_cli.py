import json
import shlex
import shutil

import nets
import numpy as np

from partcheck.formats.symbol_file import read_symbol


def test_the_example_passes_with_no_weights_and_no_shape(cli):
    done = cli("verify", nets.FASTER_RCNN, "--backend", "default", "--json", "-")
    report = json.loads(done.stdout)
    assert (done.returncode, report["format"], report["verdict"], report["findings"]) == (0, 1, "equivalent", [])
    assert any(run["moved_inputs"] and run["scenarios"] for run in report["runs"])
    assert report["coverage"] > 0.95


def test_the_example_fails_on_1_4_1_and_the_printed_command_repeats_it(cli):
    done = cli("verify", nets.FASTER_RCNN, "--backend", "default", "--mxnet", "1.4.1", "--static")
    assert done.returncode == 1
    assert "which belongs to" in done.stdout and "DFS order" in done.stdout
    assert "legacy_json_util" not in done.stdout + done.stderr
    command = next(line for line in done.stdout.splitlines() if line.startswith("  repeat"))
    assert cli(*shlex.split(command)[2:]).returncode == 1


def test_an_error_replaces_an_earlier_report(cli, tmp_path):
    (tmp_path / "report.json").write_text('{"verdict": "equivalent"}')
    done = cli("verify", "absent.json", "--backend", "default", "--json", "report.json")
    assert (done.returncode, json.loads((tmp_path / "report.json").read_text())["verdict"]) == (2, "error")
    assert "absent.json: no such file" in done.stderr


def test_inspect_shows_what_the_backend_takes(cli, save):
    model = save(nets.convnet())
    found = json.loads(cli("inspect", model, "--backend", "MKLDNN", "--json", "-").stdout)
    assert found["partitions"][0]["regions"][0]["nodes"] == ["one_conv", "one_norm", "one_relu"]
    assert "4 regions" in cli("inspect", model, "--backend", "MKLDNN").stdout


def test_a_zoo_model_is_listed_exported_and_alive(cli):
    assert "mobilenet0.25" in cli("zoo", "list").stdout.split()
    assert cli("zoo", "export", "mobilenet0.25", "-o", "my nets/small").returncode == 0
    report = json.loads(cli("verify", "my nets/small", "--backend", "MKLDNN", "--route", "bind", "--json", "-").stdout)
    assert (report["verdict"], report["weights"], report["coverage"]) == ("equivalent", "my nets/small-0000.params", 1)


def test_an_unknown_zoo_model_gets_the_nearest_names(cli):
    done = cli("verify", "gluoncv:ssd_512_mobilenet_voc", "--backend", "default")
    assert done.returncode == 2 and "ssd_512_mobilenet1.0_voc" in done.stderr


def test_the_last_of_several_epochs_is_taken_and_named(cli, save, tmp_path):
    model = save(nets.chain("sin"), unused=np.ones(1, "float32"))
    for epoch in ("0009", "0012"):
        shutil.copy(tmp_path / "model0-0000.params", tmp_path / f"model0-{epoch}.params")
    assert "took the last, model0-0012.params" in cli("inspect", model).stdout
    assert "took the last, model0-0012.params" in cli("record", model, "-o", "saved").stdout


def test_a_symbol_file_reads_the_same_however_it_is_saved(tmp_path):
    document = json.loads(nets.FASTER_RCNN.read_text())
    forms = [
        json.dumps(document, sort_keys=True, separators=(",", ":")),
        json.dumps(document, indent="\t").replace("\n", "\r\n"),
    ]
    for form, encoding in zip([*forms, *forms], ["utf-8", "utf-8", "utf-8-sig", "utf-16"]):
        (tmp_path / "saved.json").write_bytes(form.encode(encoding))
        assert read_symbol(tmp_path / "saved.json") == read_symbol(nets.FASTER_RCNN)


def test_a_report_never_replaces_an_input(cli, save, tmp_path):
    model = save(nets.chain("sin"))
    assert cli("gate", "--init").returncode == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for done in (cli("gate", "--json", "partcheck.toml"), cli("verify", model, "--html", model)):
        assert done.returncode == 2 and "is an input" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
