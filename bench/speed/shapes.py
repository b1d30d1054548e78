"""The same traffic in the other shapes that calmon reads."""

import json
from contextlib import nullcontext

from bench.speed.load import Load

LABELS = {"LOW": 0.2, "MEDIUM": 0.5, "HIGH": 0.8}


class Plain(Load):
    title = "default fields"
    share = 1.0  # of the events
    flags = ()

    @classmethod
    def arguments(cls):
        """A context that gives the worker's flags."""
        return nullcontext(cls.flags)

    def prediction_records(self, numbers):
        values, keys = super().prediction_records(numbers)
        return [self.encoded(json.loads(value)) for value in values], keys

    def encoded(self, prediction):
        return json.dumps(self.reshaped(prediction)).encode()

    def reshaped(self, prediction):
        return prediction


class Mapped(Plain):
    title = "nested fields, and the id in the key"
    flags = ("--field", "probability=result.score", "--field", "stream=meta.agent", "--field", "outcomes.id=@key")

    def reshaped(self, prediction):
        nested = {"result": {"score": prediction.pop("predicted_probability")}}
        return nested | {"meta": {"agent": prediction.pop("stream")}} | prediction


class Labelled(Plain):
    title = "labels"
    flags = tuple(f"--set=probability.labels.{label}={p}" for label, p in LABELS.items())

    def reshaped(self, prediction):
        return prediction | {"predicted_probability": list(LABELS)[int(prediction["predicted_probability"] * 3)]}


class Large(Plain):
    title = "10 KB predictions"
    share = 0.1

    def reshaped(self, prediction):
        return prediction | {"reasoning": 'The "guidance" was raised, and the volume is above its mean.\n' * 156}


SHAPES = (Plain, Mapped, Labelled, Large)
