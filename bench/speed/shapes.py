"""The same traffic in the other shapes that calmon reads."""

import json
from contextlib import contextmanager, nullcontext

from bench.speed.load import Load
from tests.records.schemas.writers import avro_record, avro_writer
from tests.services.schema_registry import SchemaRegistry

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


class Avro(Plain):
    title = "Avro"
    share = 0.2

    @classmethod
    @contextmanager
    def arguments(cls):
        texts = dict.fromkeys(("run_id", "stream", "asof_ts", "model_version", "ticker"), "string")
        prediction = avro_record("Prediction", predicted_probability="double", **texts)
        outcome = avro_record("Outcome", run_id="string", outcome_at_horizon="int", outcome_resolved_ts="string")
        with SchemaRegistry() as registry:
            cls.encoded = staticmethod(avro_writer(registry, prediction))
            cls.encoded_outcome = staticmethod(avro_writer(registry, outcome))
            yield [f"--set={name}={value}" for name, value in (registry.settings | {"input.format": "avro"}).items()]

    def outcome_records(self, numbers):
        values, keys = super().outcome_records(numbers)
        return [self.encoded_outcome(json.loads(value)) for value in values], keys


SHAPES = (Plain, Mapped, Labelled, Avro, Large)
