"""What a rebuild would lose, in words for the operator."""

import time

from monitor.calibration.registry import Registry
from monitor.calibration.serving import Calibrate
from monitor.join.batches import RowBatch, Watermark
from monitor.join.shard import Shard
from monitor.judge.salvage import StepTotals, shortfall
from monitor.kafka.admin.inputs import read_inputs
from monitor.kafka.admin.state.manifest import Progress
from monitor.kafka.admin.state.survey import Survey
from monitor.kafka.cluster.offsets import offset_of, offsets_of, partitions_of
from monitor.kafka.runtime.gaps import gap_end_ms
from monitor.report.wording import plural
from monitor.settings import Settings


def losses_either_way(settings: Settings, found: Survey) -> list[str]:
    losses = []
    if "calibrate" not in found.places:
        fate = "skipped" if settings.emit_from == "latest" else "emitted again"
        losses.append(f"the place where the output stopped, so some predictions may be {fate}")
    if found.has_lost_calibrators:
        losses.append("the calibrators' pins and earlier versions")
    return losses


def losses_of_keeping(found: Survey) -> list[str]:
    losses = []
    if found.damage and (lost := found.judge.ledger.counts["pending"] - found.pending) > 0:
        losses.append(plural(lost, "waiting forecast"))
    if found.has_lost_judge:
        kept = "all pairs that were not yet published" if found.salvaged[1:] else "all pairs"
        others = "the accepted baselines, the renames, the incidents of rolled-up steps"
        losses.append(f"{kept}, {others}, and the sums by model, prompt and segment")
    if found.broken_queues or found.has_lost_places:
        losses.append("any records that were on their way between the stages")
    return losses


def losses_of_relearning(settings: Settings, found: Survey, is_remapped: bool, progress: Progress) -> list[str]:
    ledger = found.judge.ledger
    had, aliases = StepTotals.of(ledger, found.start.step_ms), ledger.names.aliases
    for sum_batch in found.waiting if not had.sums else ():  # the judge's sums are gone, and the join's are not
        had.add(sum_batch)
    # Under another mapping the streams may have other names, so only the days can be compared.
    name_of = (lambda _: "") if is_remapped else (lambda name: aliases.get(name, name))
    pairs, days, waiting = shortfall(had, _learn(settings, found, progress), name_of)
    others = {
        "waiting forecast": waiting,
        "accepted baseline": sum(stream.tracker.accepts for stream in ledger.streams.values()),
        "rename": len(aliases),
    }
    losses = [f"{plural(pairs, 'pair')} from {plural(days, 'day')}"] if pairs else []
    return losses + [plural(count, what) for what, count in others.items() if count]


def _learn(settings: Settings, found: Survey, progress: Progress) -> StepTotals:
    """Join what the inputs hold, as the workers would."""
    admin, now_ms, inputs = found.admin, int(time.time() * 1000), (settings.predictions, settings.outcomes)
    in_all = sum(sum(offsets_of(admin, topic, True)) - sum(offsets_of(admin, topic, False)) for topic in inputs)
    calibrate, shard, totals, done = Calibrate(Registry()), Shard(settings), StepTotals(settings.time.step), 0
    for side, arrivals, built, _ in read_inputs(settings, now_ms):
        stamps = arrivals.messages.stamps
        totals.add(shard.process(calibrate.row_batches(built, side, stamps), now_ms))
        if shard.needs_compaction:
            shard.compact()
        progress("Reading the inputs", done := done + len(stamps), in_all)
    cut = [partition for partition in partitions_of(admin, settings.outcomes) if offset_of(admin, partition, False)]
    lost_until_ms = max((gap_end_ms(admin, partition) for partition in cut), default=0)
    clock = RowBatch(
        watermarks=[Watermark("clock", 0, 1, now_ms, True)], sources=1, outcomes_lost_until_ms=lost_until_ms
    )
    totals.add(shard.process([clock], now_ms))
    return totals
