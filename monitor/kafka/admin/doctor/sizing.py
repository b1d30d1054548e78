"""The memory and disk that the input topics' present rate leads to."""

import math
from collections.abc import Iterator

from monitor.kafka.admin.doctor.findings import Finding
from monitor.kafka.admin.doctor.sample import RATE_WINDOW_MS, Sample
from monitor.kafka.admin.doctor.survey import Survey
from monitor.kafka.cluster.topics import names, specs
from monitor.records.rows import FORECAST, OUTCOME
from monitor.settings import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, Settings, Size

_INDEX_BYTES = 8  # beside each row of the join
_ADDED_BYTES = 80  # to an output record: the two fields, and Kafka's framing
_CHANGELOG_STATES = 3  # a changelog is cut at twice its state, once the new snapshot is whole
_KAFKA_RETENTION_MS = 7 * DAY_MS  # Kafka's default, for an output topic that does not exist yet
_KAFKA_SEGMENT_BYTES = 2**30  # likewise
_TELLING_SPAN_MS = HOUR_MS  # a shorter span may be one burst


def check_sizing(found: Survey, predictions: Sample, outcomes: Sample | None) -> Iterator[Finding]:
    settings, join = found.settings, found.settings.join
    if predictions.is_backfill:
        yield Finding("note", f"{predictions.topic} ends with a backfill: check again under real traffic")
        return
    for sample in filter(None, (predictions, outcomes)):
        if sample.per_day:
            over = _duration(sample.measured_over_ms)
            rough = ", which is too short to trust" if sample.measured_over_ms < _TELLING_SPAN_MS else ""
            yield Finding("note", f"{sample.topic}: {sample.per_day:,.0f} records a day over the last {over}{rough}")
        else:
            yield Finding("warning", f"{sample.topic}: no record is stamped in the last {_duration(RATE_WINDOW_MS)}")
    if not predictions.per_day:
        return
    is_telling = outcomes and outcomes.measured_over_ms >= _TELLING_SPAN_MS
    rates = predictions.per_day, outcomes.per_day if outcomes and is_telling else predictions.per_day
    expected, most = join_bytes(settings, *rates, join.horizon or 0), join_bytes(settings, *rates, join.max_wait)
    when = f"after join.horizon ({_duration(join.horizon)})" if join.horizon else "at once"
    text = f"memory of the join, over all workers: {_size(expected)} if outcomes come {when}"
    if join.missing_outcome is None:
        text += f", {_size(most)} if they take join.max_wait ({_duration(join.max_wait)})"
    else:
        most = expected
    if expected > join.max_memory and predictions.measured_over_ms >= _TELLING_SPAN_MS:
        workers, share = math.ceil(expected / join.max_memory), join.sample * join.max_memory / expected
        mend = f"Past join.max_memory ({_size(join.max_memory)} a worker) the join keeps only a sample. "
        yield Finding("warning", text, f"{mend}Raise it, run {workers} workers, or set join.sample={share:.2g}")
    else:
        yield Finding("note", f"{text}; join.max_memory is {_size(join.max_memory)} a worker")
    yield from _disk(found, predictions, most)


def join_bytes(settings: Settings, predictions_per_day: float, outcomes_per_day: float, wait_ms: int) -> float:
    """A forecast is held while it waits, and both records for join.dedupe after that."""
    forecasts = predictions_per_day * (wait_ms + settings.join.dedupe) * (FORECAST.itemsize + _INDEX_BYTES)
    outcomes = outcomes_per_day * settings.join.dedupe * (OUTCOME.itemsize + _INDEX_BYTES)
    return settings.join.sample * (forecasts + outcomes) / DAY_MS


def _disk(found: Survey, predictions: Sample, state_bytes: float) -> Iterator[Finding]:
    settings = found.settings
    own_bytes = _CHANGELOG_STATES * state_bytes + segment_bytes(found)
    text = f"disk for each replica: up to {_size(own_bytes)} for {settings.name}.*"
    if not settings.no_output:
        daily = predictions.per_day * (predictions.record_bytes + _ADDED_BYTES)
        kept_ms = int(found.configs.get(settings.output, {}).get("retention.ms", _KAFKA_RETENTION_MS))
        text += f"; {_size(daily)} a day for {settings.output}, "
        text += f"so {_size(daily * kept_ms / DAY_MS)} in {_duration(kept_ms)}" if kept_ms > 0 else "kept for ever"
    yield Finding("note", text)


def segment_bytes(found: Survey) -> int:
    """One segment for each partition that is written all the time, since Kafka frees whole segments only."""
    shards = found.partitions.get(names(found.settings).rows, found.settings.topics.partitions)
    default = found.broker_config.get("log.segment.bytes", _KAFKA_SEGMENT_BYTES)
    configs = found.configs | {answer.request.topic: answer.config for answer in found.creation if not answer.error}
    return sum(
        (spec.partitions or shards) * int(configs.get(topic, spec.preferred).get("segment.bytes", default))
        for topic, spec in specs(found.settings).items()
        if "segment.bytes" in spec.preferred
    )


def _size(count: float) -> str:
    unit = next((unit for unit in ("gb", "mb") if count >= Size.units[unit]), "kb")
    return f"{count / Size.units[unit]:,.1f} {unit.upper()}"


def _duration(span_ms: int) -> str:
    units = {"d": DAY_MS, "h": HOUR_MS, "m": MINUTE_MS, "s": SECOND_MS}
    unit = next((unit for unit, length in units.items() if span_ms >= length), "s")
    return f"{round(span_ms / units[unit], 1):g}{unit}"
