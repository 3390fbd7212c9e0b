"""How long a report takes to open."""

from __future__ import annotations

import shutil
import time
from pathlib import Path

from bench.errors import BenchError


def seconds_to_open(report: Path) -> float:
    """Times a new, offline Chromium from navigation until the page says that it is drawn."""
    from playwright.sync_api import Error, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        raise BenchError("chromium is not on PATH: install Debian's chromium")
    with sync_playwright() as playwright:
        try:
            page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
            started = time.perf_counter()
            page.goto(report.as_uri(), wait_until="commit")
            page.wait_for_selector('body[data-ready="true"]', state="attached")
            return time.perf_counter() - started
        except Error as error:
            raise BenchError(f"{report.name} did not open: {error}") from None
