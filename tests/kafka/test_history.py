"""Reading the published history from Kafka, and what becomes of format 1's."""

import socket
from threading import Event
from unittest.mock import Mock

import pytest

from monitor.errors import CalmonError, UnavailableError
from monitor.judge.patch import BLOCK_STEPS
from monitor.kafka.cluster.clients import NotAllowedError
from monitor.kafka.cluster.tail import read_to_end
from monitor.kafka.runtime import history, published
from monitor.kafka.runtime.published import ReportStore, read_published
from monitor.settings import Settings
from tests.services.golden import Golden
from tests.services.support import wait_until


def test_records_are_fetched_by_offset_and_one_that_has_gone_is_an_error(deployment):
    settings, topic = Settings(name=deployment.name, brokers=deployment.address), f"{deployment.name}.history"
    deployment.create_topic(topic)
    values = [b"%03d" % number * 30_000 for number in range(200)]  # far more than one fetch
    deployment.produce(topic, values, key=lambda value: value[:3])
    keys = {offset: b"%03d" % offset for offset in (199, 3, 4, 120)}
    assert history.fetch_records(settings, keys) == {offset: values[offset] for offset in keys}

    deployment.delete_records(topic, {0: 4})
    for lost in (keys, {120: b"another"}, {500: b"beyond the end"}):
        with pytest.raises(UnavailableError, match="a record has left topic"):
            history.fetch_records(settings, lost)


def test_a_silent_broker_is_given_up_on(monkeypatch):
    monkeypatch.setattr(history, "_PATIENCE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UnavailableError, match="does not answer"):
        history.fetch_records(Settings(brokers=f"127.0.0.1:{silent.getsockname()[1]}"), {0: b"key"})


def test_a_worker_that_may_not_read_the_history_neither_waits_for_it_nor_serves_an_old_one(monkeypatch):
    polls = Mock(side_effect=[[], NotAllowedError("cannot read topic calmon.history")])
    monkeypatch.setattr(published, "Tail", lambda *_: Mock(poll=polls, has_reached_end=True))
    reports = ReportStore(Settings())
    reports.follow(Settings(), Event())
    assert not reports.is_complete
    with pytest.raises(CalmonError, match="cannot read topic calmon.history"):
        next(reports.wait())


@pytest.mark.parametrize("loses_the_judges_state", [False, True])
def test_format_1s_history_shows_whole_and_gives_way_to_blocks(deployment, loses_the_judges_state):
    golden, topic = Golden("format-1/settled"), f"{deployment.name}.history"
    golden.lay(deployment)
    settings = Settings(name=deployment.name, brokers=deployment.address)
    streams = golden.json("report.json")["streams"]
    if loses_the_judges_state:
        deployment.delete_records(f"{deployment.name}.judge-changelog")
        done = deployment.calmon("rebuild", "--yes", "--accept-loss", *golden.flags)
        assert done.returncode == 0, done.stderr

    def has_only_blocks():
        newest = {message.key(): message.value() for message in read_to_end(settings, topic)}
        parts = {key.partition(b"/")[0] for key, value in newest.items() if value} - {b"patch"}
        return all(int(part) % BLOCK_STEPS == 0 for part in parts)

    worker = deployment.start_worker(*golden.flags)
    wait_until(has_only_blocks, what=worker.logs)

    reports = read_published(settings, f"{deployment.name}.reports", topic)
    for (name, stream), series in zip(streams.items(), reports.histories(list(streams)), strict=True):
        assert series.by_step()[1]["n"].sum() == stream["overall"]["n"], name
    window = streams["drifting"]["window"]
    shown = worker.get(f"/api/report?stream=drifting&start={window['start']}&end={window['end']}").json()
    assert shown["streams"]["drifting"]["window"]["n"] == window["n"] > 0
