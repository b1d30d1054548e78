import pytest
from click.testing import CliRunner

from monitor.cli.main import main
from monitor.records.fields import DEFAULT_FIELDS


@pytest.mark.parametrize("group", [[], ["calibrator"]])
def test_no_summary_is_cut_short_on_a_narrow_terminal(group):
    listed = CliRunner().invoke(main, [*group, "--help"], terminal_width=78).output.partition("Commands:")[2]
    assert listed and "...\n" not in listed


def test_help_names_every_role():
    output = CliRunner().invoke(main, ["audit", "--help"], terminal_width=500).output
    assert ", ".join(DEFAULT_FIELDS) in output
