import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from partcheck.render.html_report import html_text


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No chromium on PATH. Install Debian's chromium.")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report or its file. Any console message, script error or request for something else fails the test."""
    page, path, problems = browser.new_page(offline=True), tmp_path / "report.html", []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def visit(report=None):
        if report:
            path.write_text(html_text(report), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert problems == []


@pytest.fixture
def keeping(session, monkeypatch):
    monkeypatch.setattr(session, "keeps_detail", True)
