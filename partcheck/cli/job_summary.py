"""The summary of a GitHub Actions step. Other commands write there too, so it is added to and never replaced."""

from __future__ import annotations

import os

from partcheck.errors import PartcheckError


def is_job_summary(path: str) -> bool:
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(summary and os.path.realpath(summary) == os.path.realpath(path))


def add_to_job_summary(path: str, text: str) -> None:
    try:
        with open(path, "a", encoding="utf-8") as file:
            file.write("\n\n" + text if file.tell() else text)
    except OSError as error:
        raise PartcheckError(f"{path}: cannot be written ({error.strerror}). Choose another path.") from None
