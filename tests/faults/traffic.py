"""A seeded, endless story in time order, sent at a steady rate, with a note of all that it should add up to."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager

import orjson
from confluent_kafka import Producer

from monitor.settings import DAY_MS, HOUR_MS

START_MS = 12_000 * DAY_MS  # in 2002: the longest run never reaches today
STREAMS = ("steady", "drifting", "swapped")
CYCLE_DAYS, DRIFT_DAYS = 330, range(130, 190)
LEAST_DAYS = 260  # a whole incident, from page to recovery
DELAY_MS = HOUR_MS
KEYS = 40
# Shares of the predictions.
BAD, UNRESOLVED, SENT_TWICE = 0.002, 0.005, 0.01


class Traffic:
    """Every record carries its place in `predictions` or `outcomes` as `seq`."""

    def __init__(self, deployment, seed, rate, per_day):
        self.deployment, self.rate, self.per_day = deployment, rate, per_day
        self.predictions, self.outcomes = [], []
        self.lost = {"predictions": set(), "outcomes": set()}  # the seq of each that left its topic unread
        self.expected = None  # the counts, once it has finished
        self._random, self._numbers, self._day = random.Random(seed), itertools.count(), 0
        self._failures, self._sending = [], False
        self._thread = self._producer = None

    def start(self):
        self._sending = True
        self._thread = threading.Thread(target=self._send_steadily, daemon=True)
        self._thread.start()

    def stop(self):
        self._sending = False
        self._thread.join()

    @contextmanager
    def paused(self):
        """With all that was sent delivered, and no producer: one would make a deleted topic again by asking for it."""
        self.stop()
        self._disconnect()
        yield
        self.start()

    def burst(self, forecasts):
        """While paused."""
        for _ in range(forecasts):
            self._send_next()
        self._disconnect()

    def finish(self, least_days=LEAST_DAYS):
        self.stop()
        while self._day < least_days:
            self._send_next()
            self._producer.poll(0.0002)
        self._disconnect()
        self.expected = self._counts()

    def lose(self, side, records):
        self.lost[side].update(orjson.loads(record)["seq"] for record in records)

    def surviving(self, side):
        return [record for seq, record in enumerate(getattr(self, side)) if seq not in self.lost[side]]

    def _counts(self):
        predictions = [orjson.loads(record) for record in self.surviving("predictions")]
        forecasts = [prediction["run_id"] for prediction in predictions if prediction["predicted_probability"] <= 1]
        outcomes = [orjson.loads(record)["run_id"] for record in self.surviving("outcomes")]
        forecast_ids, outcome_ids = set(forecasts), set(outcomes)
        return Counter(
            predictions=len(predictions),
            outcomes=len(outcomes),
            joined=len(forecast_ids & outcome_ids),
            pending=len(forecast_ids - outcome_ids),
            orphans=len(outcome_ids - forecast_ids),
            rejected=len(predictions) - len(forecasts),
            duplicate_predictions=len(forecasts) - len(forecast_ids),
            duplicate_outcomes=len(outcomes) - len(outcome_ids),
            input_lost=sum(map(len, self.lost.values())),
        )

    def _send_steadily(self):
        began, before = time.monotonic(), len(self.predictions)
        while self._sending:
            if len(self.predictions) - before <= (time.monotonic() - began) * self.rate:
                self._send_next()
            else:
                self._producer.poll(0.005)

    def _send_next(self):
        draw, number = self._random.random, next(self._numbers)
        time_ms, self._day = START_MS + number * DAY_MS // self.per_day, number // self.per_day
        stream, p = self._random.choice(STREAMS), round(0.05 + 0.9 * draw(), 3)
        drifting = stream == "drifting" and self._day % CYCLE_DAYS in DRIFT_DAYS
        happened = draw() < (0.5 + 0.2 * (p - 0.5) if drifting else p)
        prediction = {"run_id": f"r{number}", "stream": stream, "predicted_probability": p, "asof_ts": time_ms}
        prediction["key"] = f"k{self._random.randrange(KEYS)}"
        outcome = {"run_id": f"r{number}", "outcome_at_horizon": happened, "outcome_resolved_ts": time_ms + DELAY_MS}
        fate = draw()
        if fate < BAD:
            self._predict(prediction | {"predicted_probability": 78})
        elif fate < BAD + UNRESOLVED:
            self._predict(prediction)
        else:
            self._predict(prediction)
            self._resolve(outcome)
            if draw() < SENT_TWICE:
                self._predict(prediction)
            if draw() < SENT_TWICE:
                self._resolve(outcome)

    def _predict(self, prediction):
        self._send(self.deployment.predictions, self.predictions, prediction, prediction["key"])

    def _resolve(self, outcome):
        self._send(self.deployment.outcomes, self.outcomes, outcome, None)

    def _send(self, topic, sent, record, key):
        if self._producer is None:
            self._connect()
        sent.append(orjson.dumps(record | {"seq": len(sent)}).decode())
        self._producer.produce(topic, sent[-1], key)

    def _connect(self):
        delivery = {"delivery.report.only.error": True, "on_delivery": lambda error, _: self._failures.append(error)}
        # With more in flight, a change of leader can make librdkafka begin a new epoch and write a batch again.
        once = {"enable.idempotence": True, "max.in.flight": 1}
        self._producer = Producer(self.deployment.client | delivery | once | {"log_level": 0})

    def _disconnect(self):
        if self._producer is not None:
            undelivered = self._producer.flush(300)
            assert not undelivered and not self._failures, f"the input itself was lost: {self._failures[:3]}"
            self._producer.close()
            self._producer = None
