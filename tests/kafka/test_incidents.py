"""An incident's life, on Apache Kafka."""

import itertools
import random
import time
from datetime import date, timedelta

from confluent_kafka import Producer

from simulation.story import STREAM
from tests.records.examples import encoded, outcome, prediction
from tests.services.support import wait_until


def test_one_drift_is_one_incident_until_it_is_accepted(deployment):
    assert deployment.calmon("feed", "--seconds", "0").returncode == 0
    worker = deployment.start_worker()

    def is_paging():
        return worker.metric("calmon_structural_drift", stream=STREAM) == [1]

    wait_until(is_paging, what="the page")
    assert worker.stop() == 0
    worker.start().wait_ready()
    assert is_paging()
    assert "no stream 'other'" in deployment.calmon("accept", "other").stderr
    assert "The incident has ended" in deployment.calmon("accept", STREAM).stdout
    wait_until(lambda: worker.metric("calmon_structural_drift", stream=STREAM) == [0], what="the page to end")

    opened, ended = deployment.read_json(f"{deployment.name}.incidents")
    assert (opened["event"], opened["stream"], opened["kind"]) == ("opened", STREAM, "overconfident")
    assert (opened["cause"], ended["event"], ended["ended_by"]) == ("model_change", "ended", "accept")
    assert "model change" in deployment.calmon("status").stdout.lower()


def test_an_incident_that_a_slow_backfill_finds_over_never_pages(deployment):
    deployment.create_inputs(1, 1)
    worker, chance, producer = deployment.start_worker(), random.Random(0), Producer(deployment.client)
    for month, rate in enumerate([0.8, 0.8, 0.8, 0.4, 0.4, 0.8, 0.8, 0.8], 1):
        days = {f"{month}-{i}": f"2020-{month:02}-{1 + i // 100:02}" for i in range(2800)}
        forecasts = [prediction(id_, 0.8, asof_ts=day) for id_, day in days.items()]
        outcomes = [outcome(id_, chance.random() < rate, outcome_resolved_ts=day) for id_, day in days.items()]
        for topic, records in ((deployment.predictions, forecasts), (deployment.outcomes, outcomes)):
            for record in records:
                producer.produce(topic, encoded(record), headers={"calmon-backfill": b""})
        assert producer.flush(60) == 0
        time.sleep(0.7)

    worker.wait_counts(joined=8 * 2800)

    (record,) = deployment.read_json(f"{deployment.name}.incidents", at_least=1)
    assert (record["event"], record["paged"], record["onset"][:7]) == ("ended", False, "2020-04")


def test_verdicts_go_on_under_traffic_that_never_pauses(deployment):
    deployment.create_inputs(1, 1)
    worker, producer, numbers = deployment.start_worker(), Producer(deployment.client), itertools.count()

    def judged_until():
        for number in itertools.islice(numbers, 10):
            day = (date(2020, 1, 1) + timedelta(number // 100)).isoformat()
            producer.produce(deployment.predictions, encoded(prediction(number, asof_ts=day)))
            producer.produce(deployment.outcomes, encoded(outcome(number, number % 3 > 0, outcome_resolved_ts=day)))
        return worker.report()["streams"].get("default", {}).get("join", {}).get("ripe_until") or ""

    began = time.monotonic()
    wait_until(lambda: judged_until() and time.monotonic() - began > 10, interval=0.02)  # past the last pause
    earlier = judged_until()
    wait_until(lambda: judged_until() > earlier, 20, "a later verdict", 0.02)
