import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from monitor.cli.main import COMMANDS, main
from monitor.records.fields import DEFAULT_FIELDS
from tests.services.support import ROOT


@pytest.mark.parametrize("group", [[], ["calibrator"]])
def test_no_summary_is_cut_short_on_a_narrow_terminal(group):
    listed = CliRunner().invoke(main, [*group, "--help"], terminal_width=78).output.partition("Commands:")[2]
    assert listed and "...\n" not in listed


@pytest.mark.parametrize("name", COMMANDS)
def test_a_summary_is_the_first_sentence_of_the_commands_own_help(name):
    assert main.get_command(click.Context(main), name).get_short_help_str(200) == COMMANDS[name][1]


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [("main(['--help'], standalone_mode=False)", "msgspec"), ("import monitor.cli.terminal", "rich")],
)
def test_a_start_loads_no_more_than_it_needs(statement, unwanted):
    script = f"import sys; from monitor.cli.main import main; {statement}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout.split()
    assert "monitor.cli.main" in loaded and unwanted not in loaded


def test_help_names_every_role():
    output = CliRunner().invoke(main, ["audit", "--help"], terminal_width=500).output
    assert ", ".join(DEFAULT_FIELDS) in output
