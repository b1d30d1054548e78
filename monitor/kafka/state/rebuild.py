"""Getting a stopped deployment going again: by keeping what is intact, or by learning again from the inputs.

Either way one transaction ends in a control record with a new epoch, so an interrupted rebuild has changed nothing or
is finished by the next. Calibrators and the output are left as they are.
"""

import time
from dataclasses import dataclass

from msgspec.structs import replace

from monitor.calibrators.registry import Registry
from monitor.errors import CalmonError
from monitor.instants import to_epoch_ms
from monitor.kafka import clients
from monitor.kafka.agreement import differences, reading_settings, running_group
from monitor.kafka.gaps import gap_end_ms
from monitor.kafka.offsets import Partition, offset_of, offsets_of, partitions_of
from monitor.kafka.positions import Place, by_partition
from monitor.kafka.start import Origins, Start, check_finished, first_start, places_at, stored_origins, write_start
from monitor.kafka.state.manifest import Progress
from monitor.kafka.state.places import offsets_since, required_start, trim
from monitor.kafka.state.survey import Survey, survey
from monitor.kafka.state.writer import Writer
from monitor.kafka.topics import ensure_topics, names
from monitor.kafka.transfer import read_inputs
from monitor.report.drift import Incident
from monitor.report.wording import plural
from monitor.settings import Settings
from monitor.stages.calibrate import Calibrate
from monitor.stages.join import Shard
from monitor.stages.judge import ended, incident_record
from monitor.stages.parcels import Mark, Order, Parcel, Tally, records_of
from monitor.stages.salvage import StepTotals, settle_waiting, shortfall
from monitor.storage import wire


@dataclass
class Plan:
    settings: Settings
    shards: int
    found: Survey
    relearns: bool  # from the inputs, in place of the state
    losses: list[str]  # what carrying it out would lose
    notes: list[str]

    @property
    def kept(self) -> str:
        totals = StepTotals.of(self.found.judge.ledger, self.found.start.step_ms)
        pairs, days, _ = shortfall(totals, StepTotals(totals.step_ms), str)
        waiting = plural(self.found.pending, "waiting forecast")
        return f"{plural(pairs, 'pair')} from {plural(days, 'day')}, and {waiting},"


def finish_interrupted(settings: Settings) -> bool:
    """Whether there was an interrupted rebuild to finish."""
    start = required_start(settings, clients.connect(settings))
    if start.unfinished == "rebuild":
        _finish(settings, start)
    return start.unfinished == "rebuild"


def plan(settings: Settings, from_inputs: bool, progress: Progress) -> Plan:
    """It changes nothing, but for creating topics that are missing."""
    admin = clients.connect(settings)
    _check_stopped(settings)
    start = required_start(settings, admin)
    check_finished(start)
    shards = ensure_topics(settings, admin).shards
    found = survey(settings, admin, start, shards, progress)
    remapped = differences(start.learned_with, reading_settings(settings))
    must_relearn = from_inputs or start.step_ms != settings.time.step
    notes = []
    if "calibrate" not in found.places:
        notes.append(f"Where the output stopped is not known. It goes on as --emit-from {settings.emit_from} says.")
    if must_relearn or found.damage or remapped or not start.learned_with:
        losses = _losses_of_relearning(settings, found, bool(remapped), progress)
        if must_relearn or not losses:
            return Plan(settings, shards, found, True, losses, notes)
        if remapped:
            notes.append(
                f"Past records stay as they were read before {remapped[0]} changed. "
                f"--from-inputs reads them again, and loses {' and '.join(losses)}."
            )
    return Plan(settings, shards, found, False, _losses_of_keeping(found), notes)


def carry_out(plan: Plan) -> None:
    settings, found, topics = plan.settings, plan.found, names(plan.settings)
    _check_stopped(settings)
    writer = Writer(settings, f"{settings.name}.rebuild")
    if plan.relearns or (topics.judge_changelog, 0) in found.lost_logs:
        for stream, incident in _open_incidents(found):
            record = incident_record(stream, ended(incident, "rebuild", int(time.time() * 1000)))
            writer.send(topics.incidents, record, stream.encode())
    start = first_start(settings, found.admin, plan.shards, found.ids)
    start = _relearning(plan, start) if plan.relearns else _keeping(plan, start, writer)
    start = replace(start, generation=found.start.generation + 1, epoch=found.start.epoch + 1, unfinished="rebuild")
    writer.send(topics.control, wire.pack(start))
    writer.finish()
    _finish(settings, start)


def _finish(settings: Settings, start: Start) -> None:
    trim(clients.connect(settings), start.trims)
    write_start(settings, replace(start, generation=start.generation + 1, unfinished=None, trims=[]))


def _check_stopped(settings: Settings) -> None:
    if group := running_group(settings, clients.connect(settings)):
        raise CalmonError(f"group {group} has members: stop every worker first, and allow a killed one 10 seconds")


def _open_incidents(found: Survey) -> list[tuple[str, Incident]]:
    if (names(found.settings).judge_changelog, 0) in found.lost_logs:
        return found.unended_incidents()
    return [(name, opened) for name, stream in found.judge.streams.items() for opened in stream.watch.open_incidents]


def _relearning(plan: Plan, start: Start) -> Start:
    """As a first start, but that the output goes on where it stopped."""
    found, topics, origins = plan.found, names(plan.settings), _origins(start)
    emptied = (topics.rows, topics.join_changelog, topics.sums, topics.judge_changelog, topics.reports, topics.history)
    ends = {topic: offsets_of(found.admin, topic, latest=True) for topic in emptied}
    origins["join"] = places_at(topics.rows, ends[topics.rows], found.ids)
    origins["judge"] = places_at(topics.sums, ends[topics.sums], found.ids)
    origins["calibrate"] = served = _served(plan, start)
    live_from = [place.offset if place.is_in(found.ids[topic]) else 0 for (topic, _), place in served.items()]
    return replace(
        start,
        origins=stored_origins(origins),
        live_from=live_from,
        promised_from=start.promised_from | {start.predictions: live_from},
        trims=[(topic, *end) for topic in emptied for end in enumerate(ends[topic])],
    )


def _keeping(plan: Plan, start: Start, writer: Writer) -> Start:
    """Every stage goes on from its place. An input topic that is new begins as at a first start."""
    settings, found, old, topics = plan.settings, plan.found, plan.found.start, names(plan.settings)
    origins = _origins(start) | {"calibrate": _served(plan, start)} | {s: found.places[s] for s in ("join", "judge")}
    ids, live_from, promised_from = dict(start.topic_ids), start.live_from, dict(start.promised_from)
    for topic in {start.predictions, start.outcomes} & {old.predictions, old.outcomes}:
        if "intake" in found.places and "calibrate" in found.places:
            origins["intake"] |= {p: place for p, place in found.places["intake"].items() if p[0] == topic}
            ids[topic], promised_from[topic] = old.topic_ids.get(topic, ids[topic]), old.promised_from[topic]
            live_from = old.live_from if topic == start.predictions else live_from
        else:  # the last report tells roughly how far the inputs had been read
            since_ms = to_epoch_ms(found.report.generated_at) if found.report.generated_at else 0
            origins["intake"] |= places_at(topic, offsets_since(found.admin, topic, since_ms), ids)
    for source, first in found.broken_queues.items():
        _requeue(found, origins, source, first, writer)
    if any(topic == topics.rows for topic, _ in found.broken_queues):
        for shard in range(plan.shards):
            writer.send(topics.rows, wire.pack(Parcel(outcomes_lost_until_ms=start.at_ms)), partition=shard)
    settled = settle_waiting(settings, found.judge.ledger, found.waiting) if found.damage else ()
    for tally in (*found.salvaged, *settled, Tally(order=Order("republish"))):
        for record in records_of(tally):
            writer.send(topics.sums, record)
    return replace(
        start,
        origins=stored_origins(origins),
        topic_ids=ids,
        live_from=live_from,
        promised_from=promised_from,
        learned_with=old.learned_with,
        trims=[(*log, offset_of(found.admin, log, latest=True)) for log in found.lost_logs],
    )


def _requeue(found: Survey, origins: Origins, source: Partition, first: int, writer: Writer) -> None:
    """Write what can still be read of a damaged queue again at its end, and let its stage go on from there."""
    is_rows = source[0] == names(found.settings).rows
    places = origins["join" if is_rows else "judge"]
    end = offset_of(found.admin, source, latest=True)
    places[source] = places[source]._replace(topic_id=found.ids[source[0]], offset=end)
    for record in found.unread(source, first, end, Parcel) if is_rows else found.unread(source, first, end, Tally):
        if record:
            writer.send(source[0], wire.pack(record), partition=source[1])


def _origins(start: Start) -> Origins:
    return {stage: by_partition(topics) for stage, topics in start.origins.items()}


def _served(plan: Plan, start: Start) -> dict[Partition, Place]:
    """Where the output stopped. Where that is not known, as at a first start."""
    known = plan.found.places.get("calibrate", {})
    return {partition: known.get(partition, place) for partition, place in _origins(start)["calibrate"].items()}


def _losses_of_keeping(found: Survey) -> list[str]:
    topics, ledger = names(found.settings), found.judge.ledger
    losses = []
    if found.damage and (lost := ledger.counts["pending"] - found.pending) > 0:
        losses.append(plural(lost, "waiting forecast"))
    if (topics.judge_changelog, 0) in found.lost_logs:
        kept = "all pairs that were not yet published" if found.salvaged[1:] else "all pairs"
        losses.append(f"{kept}, the accepted baselines, and the sums by model, prompt and segment")
    if found.broken_queues or found.has_lost_places:
        losses.append("any records that were on their way between the stages")
    return losses


def _losses_of_relearning(settings: Settings, found: Survey, is_remapped: bool, progress: Progress) -> list[str]:
    had, aliases = StepTotals.of(found.judge.ledger, found.start.step_ms), found.judge.ledger.names.aliases
    for tally in found.waiting if not had.sums else ():  # the judge's sums are gone, and the join's are not
        had.add(tally)
    # Under another mapping the streams may have other names, so only the days can be compared.
    name_of = (lambda _: "") if is_remapped else (lambda name: aliases.get(name, name))
    pairs, days, waiting = shortfall(had, _learn(settings, found, progress), name_of)
    losses = [f"{plural(pairs, 'pair')} from {plural(days, 'day')}"] if pairs else []
    return losses + ([plural(waiting, "waiting forecast")] if waiting else [])


def _learn(settings: Settings, found: Survey, progress: Progress) -> StepTotals:
    """Join what the inputs hold, as the workers would."""
    admin, now_ms, inputs = found.admin, int(time.time() * 1000), (settings.predictions, settings.outcomes)
    in_all = sum(sum(offsets_of(admin, topic, True)) - sum(offsets_of(admin, topic, False)) for topic in inputs)
    calibrate, shard, totals, done = Calibrate(Registry()), Shard(settings), StepTotals(settings.time.step), 0
    for side, built, _, stamps in read_inputs(settings, now_ms):
        totals.add(shard.process(calibrate.parcels(built, side, stamps), now_ms))
        if shard.needs_compaction:
            shard.compact()
        progress("Reading the inputs", done := done + len(stamps), in_all)
    cut = [partition for partition in partitions_of(admin, settings.outcomes) if offset_of(admin, partition, False)]
    lost_until_ms = max((gap_end_ms(admin, partition) for partition in cut), default=0)
    clock = Parcel(marks=[Mark("clock", 0, 1, now_ms, True)], sources=1, outcomes_lost_until_ms=lost_until_ms)
    totals.add(shard.process([clock], now_ms))
    return totals
