from datetime import UTC, datetime
from typing import get_args

import pytest

from monitor.judge.verdict import verdict
from monitor.report.document import CalibratorReport, Cause, JoinHealth, Kind
from monitor.report.notices import Notice
from tests.reports import incident, stream_report

JUNE = datetime(2024, 6, 1, tzinfo=UTC)


def test_a_drift_says_what_since_when_why_and_what_to_do():
    opened = incident(cause="prompt_edit", advice="Roll it back.")
    assert verdict(stream_report(state="drifting", incidents=[opened])) == (
        "Drifting since 2024-05-01: forecasts have become overconfident by 12.0 points. Likely cause: a prompt edit. "
        "Roll it back. The calibrator is not compensating."
    )


def test_every_kind_and_cause_has_its_own_words():
    incidents = [incident(kind=kind, cause=cause) for kind in get_args(Kind) for cause in get_args(Cause)]
    assert len({verdict(stream_report(state="drifting", incidents=[one])) for one in incidents}) == len(incidents)


def test_a_calibrator_that_compensates():
    calibrator = CalibratorReport(pool="p", version=4, compensating=True)
    text = verdict(stream_report(state="drifting", incidents=[incident()], calibrator=calibrator))
    assert text.endswith("The calibrator (version 4) is compensating.")


@pytest.mark.parametrize("state", ["ok", "warming_up", "stale", "drifting"])
def test_warnings_that_change_the_reading_are_carried_in_every_state(state):
    warnings = [
        Notice(code, "Too high from the start.")
        for code in ("ids_not_unique", "inverted_outcomes", "standing_miscalibration")
    ]
    text = verdict(stream_report(state=state, warnings=warnings, incidents=[incident()] * (state == "drifting")))
    assert all(words in text for words in ("ids are not unique", "inverted", "from the start", "compensating"))


def test_quiet_states():
    assert verdict(stream_report()) == "No drift."
    assert "cleared on 2024-06-01" in verdict(stream_report(incidents=[incident(cleared_at=JUNE)]))
    assert "40 more pairs" in verdict(stream_report(state="warming_up", needs="40 more pairs"))
    assert "forecast is from 2024-06-01" in verdict(stream_report(state="stale", join=JoinHealth(newest_forecast=JUNE)))
    assert verdict(stream_report(warnings=[Notice("no_times", "")])).startswith("No drift verdict")
