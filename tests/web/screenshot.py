"""Play the demo and remake docs/page.png: `python -m tests.web.screenshot`."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.services.chromium import launch_chromium
from tests.services.support import ROOT


def main():
    with TemporaryDirectory() as folder:
        html = Path(folder) / "demo.html"
        subprocess.run([sys.executable, "-m", "monitor", "demo", "--once", "--html", html], check=True)
        with launch_chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 1400}, color_scheme="light")
            page.goto(html.as_uri())
            charts = page.locator(".stream .part").first.bounding_box()
            clip = {"x": 0, "y": 0, "width": 1280, "height": charts["y"] + charts["height"] + 8}
            page.screenshot(path=ROOT / "docs" / "page.png", clip=clip)


if __name__ == "__main__":
    main()
