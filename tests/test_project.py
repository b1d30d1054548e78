"""What holds for the project as a whole: its floors, its examples, and that it runs once installed."""

import ast
import doctest
import os
import re
import subprocess
import sys
import sysconfig
from importlib import import_module

import pytest

from tests.services.support import ROOT

LIBRARY_FLOORS = {"confluent_kafka": "kafka/cluster/", "flask": "web/", "waitress": "web/", "httpx": "retest/"}
LIBRARY_FLOORS |= {"click": "cli/", "duckdb": "files/"}
SOURCES = sorted((ROOT / "monitor").rglob("*.py"))
SCENARIOS = sorted((ROOT / "simulation").glob("*.py"))
HIGHEST_FLOOR_FOR_SCENARIOS = 1
WITH_EXAMPLES = [path for path in SOURCES + SCENARIOS if ">>>" in path.read_text()]


def documented_floors():
    rows = re.findall(r"^\| (\d+) \| (.*?) \|", (ROOT / "docs" / "design.md").read_text(), re.MULTILINE)
    return {name: int(floor) for floor, names in rows for name in re.findall("`(.*?)`", names)}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def home_of(parts, floors):
    """The entry in the table of floors for a module, or a name in one, given by its path within monitor/."""
    (home,) = (name for name in floors if f"{'/'.join(parts)}/".startswith(f"{name.removesuffix('.py').strip('/')}/"))
    return home


def test_imports_go_down_the_floors():
    floors, wrong = documented_floors(), []
    for path in SOURCES:
        for name in imports_of(path):
            home = home_of(path.relative_to(ROOT / "monitor").with_suffix("").parts, floors)
            if name[0] == "monitor":
                target = home_of(name[1:], floors)
                is_allowed = target == home or floors[target] < floors[home]
            elif name[0] == "simulation":
                is_allowed = home == "cli/"
            else:  # the decoders of schemas ship with the Kafka client
                is_allowed = floors.get(LIBRARY_FLOORS.get(name[0]), 0) <= floors[home] or "schema_registry" in name
            wrong += [] if is_allowed else [(path.name, ".".join(name))]
    assert wrong == []


def test_scenarios_cannot_run_the_product():
    floors = documented_floors()
    imported = [name for path in SCENARIOS for name in imports_of(path)]
    used = {home_of(name[1:], floors) for name in imported if name[0] == "monitor"}
    assert used and all(floors[home] <= HIGHEST_FLOOR_FOR_SCENARIOS for home in used), used
    assert not {name[0] for name in imported} & {"bench", "tests", *LIBRARY_FLOORS}


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_in_docstrings_run(path):
    failed, attempted = doctest.testmod(import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))
    assert attempted and not failed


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
