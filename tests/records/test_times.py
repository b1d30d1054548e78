from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.instants import to_epoch_ms
from monitor.records.times import BAD_TIME, NO_TIME, DateOrderError, Dialect, parse_times
from monitor.settings import DAY_MS

IN_A_FILE = Dialect(is_file=True, date_order="day_first")
MOMENTS = st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1), timezones=st.just(UTC))
ISO = ("%Y-%m-%dT%H:%M:%SZ", "%Y%m%dT%H%M%S", "%G-W%V-%uT%H:%M:%S+00", "%GW%V%u %H:%M:%S UTC", " %Y-%m-%d %H:%M:%S,0 ")
SPELLED = ("%d.%m.%Y %H:%M:%S", "%d/%m/%y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y, %I:%M:%S\u202f%p")


@given(st.lists(st.tuples(MOMENTS, st.sampled_from(ISO + SPELLED)), min_size=1, max_size=8))
def test_a_file_and_a_record_agree_on_iso_and_only_a_file_reads_the_rest(pairs):
    texts = [moment.strftime(form) for moment, form in pairs]
    meant = [to_epoch_ms(moment.replace(microsecond=0)) for moment, _ in pairs]
    assert parse_times(texts, IN_A_FILE).tolist() == meant
    in_records = [time if form in ISO else BAD_TIME for time, (_, form) in zip(meant, pairs, strict=True)]
    assert parse_times(texts).tolist() == in_records


@given(st.lists(st.tuples(st.integers(1000, 9998), st.integers(0, 54), st.integers(0, 32)), min_size=1, max_size=8))
def test_a_date_exists_if_it_does_in_python(parts):
    def in_python(text):
        try:
            return (date.fromisoformat(text) - date(1970, 1, 1)).days * DAY_MS
        except ValueError:
            return BAD_TIME

    texts = [f"{year}-{middle % 14:02}-{day:02}" for year, middle, day in parts]
    texts += [f"{year + 1}-W{middle:02}-{day % 9}" for year, middle, day in parts if year < 9997]
    assert parse_times(texts).tolist() == list(map(in_python, texts))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2018-09-13 22:30:00.9999", "2018-09-13T22:30:00.999"),
        ("2018-09-13 24:00", "2018-09-14T00:00"),
        ("2018-07-01 12:00 America/New_York", "2018-07-01T16:00"),
        ("2018-01-01 12:00 America/New_York", "2018-01-01T17:00"),
        ("1.536877800e9", "2018-09-13T22:30"),
    ],
)
def test_edges(text, meant):
    assert parse_times([text], IN_A_FILE) == to_epoch_ms(datetime.fromisoformat(meant + "Z"))


def test_what_is_no_time():
    bad = ["2018-09-13 24:01", "2018-09-13 10:60", "2018-09-13 10:00 Mars/Base", "18-09-13", "15360101", "1 Foo 2018"]
    bad += ["2018-09-13+02:00", "1" * 5000, "é", "\0", [], True, float("inf"), 10**400]
    assert set(parse_times(bad, IN_A_FILE).tolist()) == {BAD_TIME}
    assert set(parse_times(["", " ", "N/A", None, float("nan")]).tolist()) == {NO_TIME}
    with pytest.raises(DateOrderError):
        parse_times(["01/02/2018"], Dialect(is_file=True))
