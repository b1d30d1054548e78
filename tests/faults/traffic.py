"""A seeded, endless story in time order, sent at a steady rate, with a note of all that it should add up to."""

import itertools
import json
import random
import threading
import time
from collections import Counter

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
    """Every prediction record carries its place in `predictions` as `seq`."""

    def __init__(self, deployment, seed, rate, per_day):
        self.deployment, self.rate, self.per_day = deployment, rate, per_day
        self.predictions, self.outcomes, self.expected = [], [], Counter()
        self._random, self._numbers, self._day = random.Random(seed), itertools.count(), 0
        self._failures, self._sending = [], True
        self._thread = threading.Thread(target=self._send_steadily, daemon=True)
        delivery = {"delivery.report.only.error": True, "on_delivery": lambda error, _: self._failures.append(error)}
        # With more in flight, a change of leader can make librdkafka begin a new epoch and write a batch again.
        once = {"enable.idempotence": True, "max.in.flight": 1}
        self._producer = Producer(deployment.client | delivery | once | {"log_level": 0})

    def start(self):
        self._thread.start()

    def stop(self):
        self._sending = False
        self._thread.join()

    def finish(self):
        self.stop()
        while self._day < LEAST_DAYS:
            self._send_next()
            self._producer.poll(0.0002)
        assert self._producer.flush(300) == 0 and not self._failures, f"the input itself was lost: {self._failures[:3]}"

    def _send_steadily(self):
        began = time.monotonic()
        while self._sending:
            while len(self.predictions) < (time.monotonic() - began) * self.rate:
                self._send_next()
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
            self._predict(prediction | {"predicted_probability": 78}, "rejected")
        elif fate < BAD + UNRESOLVED:
            self._predict(prediction, "pending")
        else:
            self._predict(prediction, "joined")
            self._resolve(outcome)
            if draw() < SENT_TWICE:
                self._predict(prediction, "duplicate_predictions")
            if draw() < SENT_TWICE:
                self._resolve(outcome)
                self.expected["duplicate_outcomes"] += 1

    def _predict(self, prediction, fate):
        record = json.dumps(prediction | {"seq": len(self.predictions)})
        self.predictions.append(record)
        self.expected.update(["predictions", fate])
        self._producer.produce(self.deployment.predictions, record, prediction["key"])

    def _resolve(self, outcome):
        self.outcomes.append(json.dumps(outcome))
        self.expected["outcomes"] += 1
        self._producer.produce(self.deployment.outcomes, self.outcomes[-1])
