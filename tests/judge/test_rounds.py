"""When a worker's judge decides and publishes, on a clock that the test sets."""

import pytest

from monitor.judge.schedule import Round, Schedule, Timing
from monitor.settings import DAY_MS
from tests.judge.worker import JudgeOnAClock
from tests.records.examples import outcome, prediction


def rounds_in(seconds, cpu_seconds=0.0, until=None, **arriving):
    """By time: the rounds while sums arrive twice a second, which they do `until` some time."""
    now, rounds = 0.0, {}
    schedule = Schedule(lambda: now, Timing())
    usual = dict.fromkeys(("is_behind", "is_backfill", "is_out_of_order"), False)
    for tick in range(1, 2 * seconds + 1):
        now = tick / 2
        if until is None or now <= until:
            schedule.note_sums(0, **usual | arriving)
        if due := schedule.next_round(is_caught_up=True, has_stale_pools=False, awaits_replay=False):
            rounds[now] = due
            schedule.end_round(cpu_seconds)
    return rounds


def test_under_steady_input_rounds_take_a_twentieth_of_the_time():
    assert list(rounds_in(100, cpu_seconds=2)) == [1, 39, 77]
    assert list(rounds_in(3, cpu_seconds=0.001)) == [1, 2, 3]


def test_the_last_sums_are_judged_after_a_second_and_then_only_sweeps_follow():
    rounds = rounds_in(130, cpu_seconds=2, until=10)
    assert rounds == {1: Round(True, True), 11: Round(True, False), 61.5: Round(True, True), 122: Round(True, True)}


@pytest.mark.parametrize(("arriving", "patience"), [("is_behind", 600), ("is_backfill", 600), ("is_out_of_order", 30)])
def test_verdicts_wait_for_the_rest_but_not_for_ever_and_counts_go_on(arriving, patience):
    rounds = rounds_in(2 * patience, **{arriving: True})
    assert [at for at, due in rounds.items() if due.decides] == [patience, 2 * patience]
    assert list(rounds) == list(range(15, 2 * patience + 1, 15))


def test_a_backfill_is_judged_soon_after_it_ends():
    assert [at for at, due in rounds_in(50, until=40, is_backfill=True).items() if due.decides] == [44]


def test_a_backlog_is_counted_at_once_and_its_steps_are_published_when_it_has_been_read():
    worker = JudgeOnAClock()
    worker.join([prediction(1)], [outcome(1)], is_behind=True)
    assert worker.wait(14).counts.joined == 0
    assert worker.wait(1).counts.joined == 1 and not worker.topics[worker.names.history]

    worker.join().wait(1)

    assert worker.history().by_step()[1]["n"].tolist() == [1]


def test_while_verdicts_wait_many_streams_are_reported_in_turn():
    worker = JudgeOnAClock(calibration__method="none")
    worker.join([prediction(number, stream=f"s{number}") for number in range(150)], is_behind=True)
    first = worker.wait(15)
    assert (first.counts.predictions, len(first.streams)) == (150, 75)
    assert len(worker.wait(15).streams) == 150


def test_an_idle_judge_shows_that_it_is_alive_and_drops_a_stream_that_has_ended():
    worker = JudgeOnAClock()
    first = worker.join([prediction(1)], [outcome(1)]).wait(1)
    assert worker.wait(19).generated_at == first.generated_at < worker.wait(2).generated_at
    assert list(worker.wait(89 * DAY_MS / 1000).streams) == ["default"]
    assert not worker.wait(2 * DAY_MS / 1000).streams

    assert worker.join([prediction(2)], [outcome(2)]).wait(1).streams["default"].overall.n == 2
