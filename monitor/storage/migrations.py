"""How a record of each format becomes one of the next. A kind of record that is not listed is the same in both."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from monitor.arrays import Array
from monitor.storage import format1, format2


def _start(old: format1.Start) -> format2.Start:
    def places(topic: str, offsets: list[int]) -> format2.Places:
        return {(topic, number): ("", offset, "", 0, 0) for number, offset in enumerate(offsets)}

    predictions, outcomes, rows, sums = (places(*earliest) for earliest in old.earliest.items())
    live = places(old.predictions, old.live_from)
    return format2.Start(
        generation=old.generation,
        epoch=old.at_ms,
        step_ms=old.step_ms,
        shards=old.shards,
        predictions=old.predictions,
        outcomes=old.outcomes,
        topic_ids={},  # the first worker to read this notes them
        origins={"calibrate": live, "intake": predictions | outcomes, "join": rows, "judge": sums},
        live_from=old.live_from,
        promised_from={old.predictions: old.live_from, old.outcomes: old.outcomes_then},
        relies_on_groups=True,
        agreed={},
        rollout="",
        learned_with={},
        unfinished=None,
        trims=[],
    )


def _rows(old: Array) -> Array:
    return old.view([("updated_s" if name == "touched" else name, *rest) for name, *rest in old.dtype.descr])


def _row_batch(old: format1.RowBatch) -> format2.RowBatch:
    """Without its watermarks, which only tell the time. New ones come every few seconds."""
    return format2.RowBatch(_rows(old.forecasts), _rows(old.outcomes), old.labels, old.counts, [], 0, 0, None)


def _shard_changes(old: format1.ShardChanges) -> format2.ShardChanges:
    forecasts, outcomes = (replace(changes, added=_rows(changes.added)) for changes in (old.forecasts, old.outcomes))
    return format2.ShardChanges(old.labels, forecasts, outcomes, old.level, 0)


def _sum_batch(old: format1.SumBatch) -> format2.SumBatch:
    order = None if old.accept is None else format2.Order("accept", old.accept, "", 0)
    return format2.SumBatch(old.shard, old.sightings, old.blocks, old.counts, old.sample, old.behind, order, {})


def _journal(old: format1.Journal) -> format2.Journal:
    journal = format2.Journal([])
    for entry in old:
        if isinstance(entry, format1.Entered):
            journal.entries.append(format2.Entered(_sum_batch(entry.tally), entry.now_ms))
        elif isinstance(entry, format1.Tracked):
            excursions = msgspec.convert(msgspec.to_builtins(entry.watch.spells), list[format2.Excursion])
            state = format2.TrackerState(excursions, entry.watch.judged_until, entry.watch.changed_from)
            journal.entries.append(format2.Tracked(entry.stream, state, entry.pool, entry.changed_from))
        elif isinstance(entry, format1.Learned):
            journal.entries.append(format2.Learned(entry.pool, _trainer(entry.steward)))
        else:
            journal.entries.append(entry)
    return journal


def _trainer(old: format1.TrainerState) -> format2.TrainerState:
    trainer, refit = asdict(old), asdict(old.refit)
    if isinstance(old.refit.learner, format1.Adaptive):
        refit["learner"] = _adaptive(old.refit.learner)
    trainer["refit"] = format2.Refit(**refit, is_refused=False)
    return format2.TrainerState(**trainer)


def _adaptive(old: format1.Adaptive) -> format2.Adaptive:
    """It has no steps waiting. Shocks are measured again, starting from the newest steps' offsets and variances."""
    offsets, variances = old.shocks.recent[::-1].transpose(1, 0, 2)
    return format2.Adaptive(
        *(old.starts, old.information, old.scores),
        log_odds=np.delete(old.log_odds, 3, axis=1),  # the family of any line is part of that of any curve
        steps=[],
        terms=np.zeros((0, 3 * old.scores.shape[1] - 1)),
        recent=np.stack((offsets / variances, 1 / variances), axis=1),
        shocks=np.array([4 * old.shock_variance, 0.0]),  # format 1 kept a quarter of the level's
        allowed_for=old.allowed_for,
        doubt=1.0,
        logits=old.logits,
        candidate=old.candidate,
        fitted_on=old.fitted_on,
    )


def _step_sums(old: format1.StepSums) -> format2.StepSums:
    """A block of one step, with nothing rolled up. Its totals gain a last row, for unobserved forecasts."""
    totals = np.concatenate((old.totals, [[0.0]]))
    bin_counts = np.array([len(old.bins)], np.uint8)
    return format2.StepSums(np.zeros(1, np.int64), totals, bin_counts, old.bins, old.cells, (-(2**62), 1))


# By the format that they read, and then by kind of record.
MIGRATIONS: dict[int, dict[str, Callable[[Any], Any]]] = {
    1: {
        "Start": _start,
        "RowBatch": _row_batch,
        "ShardChanges": _shard_changes,
        "SumBatch": _sum_batch,
        "Journal": _journal,
        "StepSums": _step_sums,
    },
}
SHAPES: dict[int, dict[str, Any]] = {1: format1.SHAPES, 2: format2.SHAPES}
