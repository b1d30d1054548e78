"""What holds for the project as a whole: its floors, and that it runs once installed."""

import ast
import os
import subprocess
import sys
import sysconfig

import pytest

from tests.services.support import ROOT

FLOORS = {"stats": 1, "calibrators": 1, "records": 2, "stages": 3, "kafka": 4, "web": 4, "retest": 4, "cli": 5}
LIBRARY_FLOORS = {"confluent_kafka": 4, "flask": 4, "waitress": 4, "httpx": 4, "click": 5}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_go_down_the_floors():
    upward = []
    for path in (ROOT / "monitor").glob("*/**/*.py"):
        floor = FLOORS.get(path.relative_to(ROOT).parts[1], 0)
        for name in imports_of(path):
            needs = FLOORS.get(name[1], 0) if name[0] == "monitor" else LIBRARY_FLOORS.get(name[0], 0)
            if needs > floor and "schema_registry" not in name:  # decoders of records, which ship with the client
                upward.append((path.name, ".".join(name)))
    assert upward == []


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installation_outside_the_checkout(source, tmp_path):
    def run(*command, **options):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip, package = (sys.executable, "-m", "pip"), f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("calmon-*.whl")
    run(*pip, "install", "--no-deps", "--target", "site", package)
    # -S skips the editable install's hook, so only the new copy of calmon can be found.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])}

    result = run(
        sys.executable, "-S", "site/bin/calmon", "demo", "--once", "--seconds=8", "--html=a.html", env=environment
    )

    verdict = " ".join(result.split())
    assert "overconfident" in verdict and "'agent-v1' to 'agent-v2'" in verdict and "is compensating" in verdict
    assert "Simulated" in (tmp_path / "a.html").read_text()
