"""When a stage counts as caught up, which decides whether verdicts wait."""

from monitor.kafka.runtime.positions import Position


def test_a_busy_partition_is_caught_up_once_it_has_passed_a_recent_end():
    at = Position("id", 0)
    at.note_end(100)
    assert not at.is_caught_up and at.unread == 100
    at.offset = 100
    at.note_end(150)
    assert at.is_caught_up


def test_a_backlog_after_a_lull_is_a_backlog_from_its_first_record():
    at = Position("id", 0, at_end=True)
    for _ in range(2):
        at.note_end(0)
    at.offset, at.at_end = 10, False
    assert not at.is_caught_up
