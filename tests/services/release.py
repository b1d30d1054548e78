"""An earlier release of calmon, to run beside today's code."""

import subprocess
import sys
from pathlib import Path

from tests.services.support import ROOT, ServiceError, built_once, run_tool

FORMAT_1 = "9333190"  # the last commit that wrote format 1


def checkout_of(commit):
    """The package as it was at a commit of this repository."""

    def extract(folder):
        run_tool("git", "-C", ROOT, "archive", "--output", folder / "source.tar", commit, "monitor")
        run_tool("tar", "--extract", "--file", folder / "source.tar", "--directory", folder)

    return built_once("release", commit.encode(), extract)


def entry_of(checkout):
    """The command that runs the calmon of a checkout, in place of the installed one."""
    python = ("env", f"--chdir={checkout}", sys.executable)
    imported = subprocess.check_output([*python, "-c", "import monitor; print(monitor.__file__)"], text=True)
    if not Path(imported.strip()).is_relative_to(checkout.resolve()):
        raise ServiceError(f"calmon is imported from {imported.strip()}, not from {checkout}")
    return (*python, "-m", "monitor")
