"""Where the report of a command that cannot start may go."""

from pathlib import Path

from partcheck.cli.paths import inputs, is_spare


def test_a_file_after_any_equals_sign_is_an_input(tmp_path):
    (tmp_path / "x.npy").touch()
    assert list(inputs({"input": [f"a=b={tmp_path}/x.npy"]})) == [tmp_path / "x.npy"]


def test_an_earlier_report_is_replaced_though_its_folder_is_on_the_command_line(tmp_path):
    (tmp_path / "r.json").write_text('{"verdict": "equivalent"}')
    assert is_spare(tmp_path / "r.json", [tmp_path])
    assert not is_spare(tmp_path / "r.json", [tmp_path / "r.json"])


def test_a_page_that_someone_wrote_is_kept_unless_it_is_the_job_summary(tmp_path, monkeypatch):
    page = Path(tmp_path, "README.md")
    page.write_text("# Mine")
    assert not is_spare(page, [])
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(page))
    assert is_spare(page, [])
