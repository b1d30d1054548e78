"""Seeded traffic: forecasts keyed by ticker, and their outcomes keyed by id, oldest first."""

import contextlib
import time

import numpy as np
from confluent_kafka import Producer

from monitor.settings import DAY_MS

PREDICTION = (
    b'{"run_id":"%b","stream":"stream-%d","predicted_probability":0.%03d,"asof_ts":"%bZ",'
    b'"model_version":"2026-11-a","ticker":"%b"}'
)
OUTCOME = b'{"run_id":"%b","outcome_at_horizon":%d,"outcome_resolved_ts":"%bZ"}'
TICKERS = [b"T%03d" % number for number in range(500)]
CHUNK = 20_000
# Enough ids to take every path from an input partition to a join partition.
BARRIER_PAIRS = 1000
BARRIER_START = 2**40


def scrambled(numbers, salt):
    """A different, random-looking 64-bit integer for each number (the finaliser of SplitMix64)."""
    x = (numbers.astype(np.uint64) + np.uint64(salt << 48)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


class Load:
    """Forecast number i is a function of i alone, so its outcome can be made later without keeping anything.

    Stated times begin `days` ago and advance a day with every `per_day` forecasts.
    An outcome is drawn at 0.5 + `slope` * (p - 0.5), and is dated `horizon_days` after its forecast.
    """

    def __init__(self, deployment, *, per_day, days=60, streams=100, horizon_days=5.0, slope=1.0):
        self.deployment, self.per_day, self.streams, self.slope = deployment, per_day, streams, slope
        self.start_ms = (int(time.time() * 1000) // DAY_MS - days) * DAY_MS
        self.horizon_ms = int(horizon_days * DAY_MS)
        self.predicted = self.resolved = self.barrier_pairs = 0
        self._client = deployment.client | {"delivery.report.only.error": True, "on_delivery": self._failed}
        self.producer = Producer(self._client | {"enable.idempotence": True})

    @property
    def predictions(self):
        return self.predicted + self.barrier_pairs

    @property
    def pairs(self):
        return self.resolved + self.barrier_pairs

    def predict(self, count):
        self._send(self.deployment.predictions, self.prediction_records, self.predicted, count)
        self.predicted += count

    def resolve(self, count):
        self._send(self.deployment.outcomes, self.outcome_records, self.resolved, count)
        self.resolved += count

    def exchange(self, count):
        """New forecasts and as many outcomes, in turns, so that the number waiting stays level."""
        for done in range(0, count, CHUNK):
            self.predict(min(CHUNK, count - done))
            self.resolve(min(CHUNK, count - done))

    def barrier(self):
        """A few whole pairs: once a job has counted them, it has dealt with all that came before."""
        first = BARRIER_START + self.barrier_pairs
        self._send(self.deployment.predictions, self.prediction_records, first, BARRIER_PAIRS)
        self._send(self.deployment.outcomes, self.outcome_records, first, BARRIER_PAIRS)
        self.barrier_pairs += BARRIER_PAIRS
        self.producer.flush()

    @contextlib.contextmanager
    def all_at_once(self):
        """What is sent inside appears to the job at the end, as one backlog, whatever the generator's speed."""
        plain = self.producer
        plain.flush()
        transaction = {"transactional.id": f"{self.deployment.name}-load", "transaction.timeout.ms": 600_000}
        self.producer = Producer(self._client | transaction)
        self.producer.init_transactions()
        self.producer.begin_transaction()
        yield
        self.producer.commit_transaction()
        self.producer = plain

    def prediction_records(self, numbers):
        streams, tickers = numbers % self.streams, scrambled(numbers, 3) % np.uint64(len(TICKERS))
        columns = (_ids(numbers), streams.tolist(), _thousandths(numbers).tolist(), self._times(numbers, 0))
        keys = [TICKERS[ticker] for ticker in tickers.tolist()]
        return [PREDICTION % row for row in zip(*columns, keys, strict=True)], keys

    def outcome_records(self, numbers):
        rates = 500 + self.slope * (_thousandths(numbers) - 500)
        happened = (scrambled(numbers, 2) % np.uint64(1000) < rates).tolist()
        ids = _ids(numbers)
        return [OUTCOME % row for row in zip(ids, happened, self._times(numbers, self.horizon_ms), strict=True)], ids

    def _times(self, numbers, delay_ms):
        places = np.where(numbers < BARRIER_START, numbers, self.resolved)
        seconds = (self.start_ms + delay_ms + places * DAY_MS // self.per_day) // 1000
        return seconds.astype("datetime64[s]").astype("S19").tolist()

    def _send(self, topic, records_of, first, count):
        produce = self.producer.produce
        for start in range(first, first + count, CHUNK):
            while len(self.producer) > 3 * CHUNK:
                self.producer.poll(0.005)
            for value, key in zip(*records_of(np.arange(start, min(start + CHUNK, first + count))), strict=True):
                produce(topic, value, key)
            self.producer.poll(0)

    @staticmethod
    def _failed(error, _):
        raise RuntimeError(f"the load was not delivered: {error}")


def _ids(numbers):
    return [b"run-%016x" % number for number in scrambled(numbers, 0).tolist()]


def _thousandths(numbers):
    return 20 + (scrambled(numbers, 1) % np.uint64(961)).astype(np.int64)
