"""The system's Chromium, driven by Playwright, which then has no browser of its own to download."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")


def find_chromium():
    return next(filter(None, map(shutil.which, NAMES)), None)


@contextmanager
def launch_chromium():
    executable = find_chromium()
    if executable is None:
        raise FileNotFoundError("Chromium is not on PATH; on Debian: apt-get install chromium fonts-liberation")
    with sync_playwright() as playwright:
        # No name resolves, so neither a page nor the browser itself can reach beyond loopback.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with playwright.chromium.launch(executable_path=executable, args=arguments) as browser:
            yield browser
