"""JSON records through the three stages in memory."""

import json

import numpy as np

from monitor.records.messages import MessageDecoder, Messages, with_output_fields
from monitor.records.rows import REASONS, RowBuilder
from monitor.settings import load_settings
from tests.pipeline import Pipeline
from tests.records.examples import encoded

NOW_MS = 1_750_000_000_000  # 2025-06-15


def decode(records, side="predictions", settings=None, keys=None, headers=None, now_ms=NOW_MS):
    """The rows of some records, and what the decoder found."""
    settings, values = settings or load_settings(), list(map(encoded, records))
    nothing = [None] * len(values)
    messages = Messages(values, np.full(len(values), now_ms), lambda: keys or nothing, lambda: headers or nothing)
    decoded, builder = MessageDecoder(settings, side).decode(messages), RowBuilder(settings)
    if side == "outcomes":
        built = builder.outcomes(decoded.columns, messages.stamps)
    else:
        built = builder.forecasts(decoded.columns, messages.stamps, now_ms)
    built.reasons = np.where(decoded.reasons, decoded.reasons, built.reasons)
    return built, decoded


def reasons_of(built):
    return [REASONS[reason] for reason in built.reasons]


def output_of(record):
    built, decoded = decode([record])
    rewrite = [0] if built.reasons[0] or decoded.has_output_fields else []
    (output,) = with_output_fields(decoded.objects, built.rows["p"].copy(), np.array([3]), rewrite)
    return output, json.loads(output)


class Driver:
    def __init__(self, **settings):
        self.settings = load_settings({name.replace("__", "."): value for name, value in settings.items()})
        self.pipeline, self.now_ms = Pipeline(self.settings), NOW_MS

    def predictions(self, *records):
        self.pipeline.forecasts(decode(records, settings=self.settings, now_ms=self.now_ms)[0], self.now_ms)
        return self.wait(0)

    def outcomes(self, *records):
        self.pipeline.outcomes(decode(records, "outcomes", self.settings, now_ms=self.now_ms)[0], self.now_ms)
        return self.wait(0)

    def wait(self, milliseconds):
        self.now_ms += milliseconds
        self.pipeline.advance(self.now_ms, expire=True)
        return self

    def report(self):
        report = self.pipeline.report(self.now_ms)
        counts = report.counts
        ends = counts.joined + counts.pending + counts.expired + counts.thinned + counts.duplicate_predictions
        ends += counts.unobserved
        assert counts.predictions == ends + sum(counts.rejected_predictions.values())
        return report

    def counts(self, *names):
        counts = self.report().counts
        return tuple(getattr(counts, name) for name in names)
