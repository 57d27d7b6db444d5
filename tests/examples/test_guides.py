"""Runs the commands of the guides, and looks for what each guide shows in what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from nets import ROOT

GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
BREAK = "<<< next command >>>"


def steps(guide):
    """Yields each command, and the output that follows it."""
    for block in re.findall(r"```console\n(.*?)```", guide.read_text(), re.DOTALL):
        yield from re.findall(r"^\$ (.*\n)((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def printed(guide, folder):
    """Runs all the commands in one shell, and returns what each printed."""
    (folder / "examples").symlink_to(ROOT / "examples")
    for settings in re.findall(r"```toml\n(.*?)```", guide.read_text(), re.DOTALL):
        (folder / "partcheck.toml").write_text(settings)
    script = f"echo '{BREAK}'\n".join(command for command, _ in steps(guide))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash"], input=script, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    return done.stdout.split(BREAK)


def words(text):
    """Leaves out the numbers, which vary with the processor."""
    return " ".join(re.sub(r"-?\d[-\d.,e+]*", "0", text).split())


@pytest.mark.mxnet
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_shows_what_its_commands_print(guide, tmp_path):
    if "ORT_HEADERS" in guide.read_text() and not os.environ.get("ORT_HEADERS"):
        pytest.skip("ORT_HEADERS does not name the folder with onnxruntime_c_api.h.")
    for (command, shown), output in zip(steps(guide), printed(guide, tmp_path), strict=True):
        for part in re.split("^…$", shown, flags=re.MULTILINE):
            assert words(part) in words(output), command


def test_the_page_of_options_is_the_parsers():
    made = subprocess.run(
        [sys.executable, ROOT / "tools" / "options_page.py"], capture_output=True, text=True, check=True
    )
    assert made.stdout == (ROOT / "docs" / "options.md").read_text()


def test_the_shell_completes_commands(cli):
    done = cli(_PARTCHECK_COMPLETE="bash_complete", COMP_WORDS="partcheck ver", COMP_CWORD="1")
    assert done.stdout.split() == ["plain,verify"]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))], ids=lambda page: page.stem
)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert target.exists(), path
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
