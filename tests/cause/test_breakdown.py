import numpy as np
import pytest

from monitor.cause.breakdown import MAX_SLICES, breakdown
from monitor.drift.ripeness import Ripeness
from monitor.settings import DAY_MS
from monitor.sums.history import EXECUTED, EXECUTION_UNKNOWN, NOT_EXECUTED, History, Variant
from simulation.histories import add_forecasts, add_outcomes, add_pairs

DAYS = np.arange(90) + 0.5
RIPE = Ripeness(89, 89)


def taken_apart(history, ripeness=RIPE):
    parts, notices = breakdown(history, ripeness)
    return parts, {notice.code: notice.message for notice in notices}


def test_nothing_and_no_outcomes_yet():
    history = History(DAY_MS)
    assert taken_apart(history, Ripeness())[0].selection is None
    add_forecasts(history, DAYS, 0.7, 100, variant=Variant("m", "p", "s"))
    parts, notices = taken_apart(history, Ripeness())
    assert (parts.models[0].share, parts.models[0].residual, notices) == (1, None, {})


def test_a_plain_stream_has_nothing_to_say():
    parts, notices = taken_apart(add_pairs(History(DAY_MS), DAYS, 0.75, 75, 100))
    assert (parts.changes, parts.segments, parts.selection.executed, parts.score_shift) == ([], [], None, 0)
    assert not notices


@pytest.mark.parametrize(
    ("rate_now", "says"), [(0.5, "No segment's residual has moved"), (0.48, "No segment"), (0.3, "moved within 'hard'")]
)
def test_a_changed_mix_is_told_from_a_changed_model(rate_now, says):
    history, hard = History(DAY_MS), np.where(DAYS < 45, 20, 80)
    add_pairs(history, DAYS, 0.7, 0.7 * (100 - hard), 100 - hard, variant=Variant(segment="easy"))
    add_pairs(history, DAYS, 0.7, np.where(DAYS < 45, 0.5, rate_now) * hard, hard, variant=Variant(segment="hard"))
    parts, notices = taken_apart(history)
    first = parts.segments[0]
    assert (first.name, first.n, first.share, first.baseline_share) == ("hard", 2400, 0.8, 0.2)
    assert (first.residual, first.baseline_residual) == pytest.approx((rate_now - 0.7, -0.2))
    assert first.residual_se == pytest.approx(0.01, rel=0.1)
    assert "'hard' is 80%" in notices["mix_changed"] and says in notices["mix_changed"]


@pytest.mark.parametrize("marked_on", ["forecast", "outcome"])
@pytest.mark.parametrize("others_resolve", [True, False])
def test_executed_beside_all(marked_on, others_resolve):
    history = History(DAY_MS)
    for p, n, positives, execution in ((0.85, 40, 28, EXECUTED), (0.55, 60, 33, NOT_EXECUTED)):
        add_forecasts(history, DAYS, p, n, execution=execution if marked_on == "forecast" else EXECUTION_UNKNOWN)
        if execution == EXECUTED or others_resolve:
            add_outcomes(history, DAYS, p, positives, n, execution=execution)
    parts, notices = taken_apart(history)
    selection = parts.selection
    assert (selection.executed.share, selection.executed.residual) == pytest.approx((0.4, -0.15))
    assert selection.all.residual == pytest.approx(-0.06 if others_resolve else -0.15)
    assert selection.resolved_share == [*[None] * 5, others_resolve, None, None, 1, None]
    assert ("executed_only" in notices) != others_resolve


def test_forecasts_that_merely_wait_are_not_taken_for_unexecuted_ones():
    history = History(DAY_MS)
    add_forecasts(history, DAYS[:5], 0.7, 100)
    add_outcomes(history, DAYS[:5], 0.7, 14, 20, execution=EXECUTED)
    assert "executed_only" not in taken_apart(history, Ripeness())[1]


def test_models_side_by_side_but_not_one_after_another():
    together, in_turn, untimed = (History(DAY_MS) for _ in range(3))
    for i in range(90):
        add_pairs(in_turn, [i + 0.6, i + 1.4], 0.7, 35, 50, variant=Variant(f"m{i}"))
    for model, n in (("a", 70), ("b", 30)):
        add_pairs(together, DAYS, 0.7, 0.7 * n, n, variant=Variant(model))
        add_pairs(untimed, 0, 0.7, 0.7 * n, n, variant=Variant(model))
    assert "('a' 70%, 'b' 30%)" in taken_apart(together)[1]["mixed_models"]
    assert "mixed_models" in taken_apart(untimed, Ripeness())[1]
    parts, notices = taken_apart(in_turn)
    assert "mixed_models" not in notices and len(parts.models) == MAX_SLICES


def test_repeated_episodes_are_counted():
    episode = np.arange(450) // 5
    parts, notices = taken_apart(add_pairs(History(DAY_MS), DAYS[episode], 0.5, episode % 2, episode=episode))
    assert parts.repeated_rows == 360
    assert "360 pairs (80%)" in notices["repeated_episodes"] and "5.0 pairs" in notices["repeated_episodes"]


def test_a_trickle_of_another_model_or_of_unexecuted_forecasts_is_no_warning():
    history = add_pairs(History(DAY_MS), DAYS, 0.7, 700, 1000, variant=Variant("a"), execution=EXECUTED)
    add_forecasts(history, DAYS, 0.7, 5, variant=Variant("b"), execution=NOT_EXECUTED)
    assert not taken_apart(history)[1]


def test_a_handful_of_forecasts_shows_neither_a_changed_mix_nor_selection():
    history = History(DAY_MS)
    for day, segment in ((10, "a"), (11, "a"), (12, "b"), (70, "a"), (71, "b"), (72, "b")):
        add_pairs(history, day, 0.7, 1, variant=Variant(segment=segment), execution=EXECUTED)
    add_forecasts(history, [73, 74], 0.7, variant=Variant(segment="b"), execution=NOT_EXECUTED)
    assert not taken_apart(history)[1]
