"""Getting a stopped deployment going again: by keeping what is intact, or by learning again from the inputs.

Either way one transaction ends in a control record with a new epoch, so an interrupted rebuild has changed nothing or
is finished by the next. Calibrators and the output are left as they are.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from monitor.errors import CalmonError
from monitor.instants import to_epoch_ms
from monitor.join.batches import Order, RowBatch, SumBatch, records_of
from monitor.judge.judge import ended, incident_record
from monitor.judge.salvage import StepTotals, settle_waiting, shortfall
from monitor.kafka.admin.registry import read_registry
from monitor.kafka.admin.state import places
from monitor.kafka.admin.state.losses import losses_either_way, losses_of_keeping, losses_of_relearning
from monitor.kafka.admin.state.manifest import Progress
from monitor.kafka.admin.state.places import required_start, trim
from monitor.kafka.admin.state.survey import Survey, survey
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import Partition, offset_of, topic_ids
from monitor.kafka.cluster.topics import ensure_topics, names
from monitor.kafka.cluster.writer import Writer
from monitor.kafka.runtime.agreement import differences, reading_settings, running_group
from monitor.kafka.runtime.positions import Places
from monitor.kafka.runtime.start import Origins, Start, check_finished, first_start, places_at, write_start
from monitor.records.fields import SIDES
from monitor.report.wording import plural
from monitor.settings import Settings
from monitor.storage import wire


@dataclass
class Plan:
    settings: Settings
    shards: int
    found: Survey
    relearns: bool  # from the inputs, in place of the state
    losses: list[str]  # what carrying it out would lose
    notes: list[str]
    resumes: dict[str, list[int]]  # the inputs that cannot go on from their places, and where they do

    @property
    def kept(self) -> str:
        totals = StepTotals.of(self.found.judge.ledger, self.found.start.step_ms)
        pairs, days, _ = shortfall(totals, StepTotals(totals.step_ms), str)
        waiting = plural(self.found.pending, "waiting forecast")
        return f"{plural(pairs, 'pair')} from {plural(days, 'day')}, and {waiting},"


def finish_interrupted(settings: Settings) -> bool:
    """Whether there was an interrupted rebuild to finish. One that had not yet committed is aborted."""
    admin = clients.connect(settings)
    _check_stopped(settings)
    _writer(settings)
    start = required_start(settings, admin)
    if start.unfinished == "rebuild":
        _finish(settings, start)
    return start.unfinished == "rebuild"


def plan(settings: Settings, from_inputs: bool, progress: Progress) -> Plan:
    """It changes nothing, but for creating topics that are missing."""
    admin = clients.connect(settings)
    start = required_start(settings, admin)
    check_finished(start)
    shards = ensure_topics(settings, admin).shards
    found = survey(settings, admin, start, shards, progress)
    remapped = differences(start.learned_with, reading_settings(settings))
    moved = [side for side in SIDES if getattr(start, side) != getattr(settings, side)]
    # Format 1 did not note the mapping, so it may have been another.
    has_new_settings = bool(remapped or moved or not start.learned_with)
    must_relearn = from_inputs or start.step_ms != settings.time.step
    anyway, by_keeping, notes = losses_either_way(settings, found), losses_of_keeping(found), []
    if must_relearn or has_new_settings or by_keeping:
        by_relearning = losses_of_relearning(settings, found, bool(remapped), progress)
        if must_relearn or not by_relearning:
            return Plan(settings, shards, found, True, by_relearning + anyway, [], {})
        if has_new_settings:
            notes.append(
                "Past records stay as they were read. "
                f"--from-inputs reads them again under these settings, and loses {' and '.join(by_relearning)}."
            )
    resumes = _resumes(settings, found)
    for topic, offsets in resumes.items():
        if passed := places.records_before(admin, topic, offsets):
            notes.append(f"The first {plural(passed, 'record')} of {topic} count as read already.")
    return Plan(settings, shards, found, False, by_keeping + anyway, notes, resumes)


def carry_out(plan: Plan) -> None:
    settings, found, topics = plan.settings, plan.found, names(plan.settings)
    _check_stopped(settings)
    if not found.is_current():
        raise CalmonError("a worker or another rebuild has run meanwhile, so nothing was changed: run it again")
    start = first_start(settings, found.admin, plan.shards, found.ids)
    writer = _writer(settings)
    for stream, incident in found.open_incidents() if plan.relearns or found.has_lost_judge else ():
        writer.send(topics.incidents, incident_record(stream, ended(incident, "rebuild", start.epoch)), stream.encode())
    if found.has_lost_calibrators:
        for key, value in found.judge.lost_calibrators(read_registry(settings, None), start.epoch):
            writer.send(topics.calibrators, value, key)
    start = _relearning(plan, start) if plan.relearns else _keeping(plan, start, writer)
    start = replace(start, generation=found.start.generation + 1, unfinished="rebuild")
    writer.send(topics.control, wire.pack(start))
    writer.finish()
    _finish(settings, start)


def _writer(settings: Settings) -> Writer:
    return Writer(settings, f"{settings.name}.rebuild")


def _resumes(settings: Settings, found: Survey) -> dict[str, list[int]]:
    """For each input that is another topic, or whose places are lost, the offsets to go on from."""
    old, resumes, admin = found.start, {}, found.admin
    is_known = "intake" in found.places and "calibrate" in found.places
    ids = topic_ids(settings, admin, [old.predictions, old.outcomes])
    read = places.read_so_far(old, found.places, ids) if is_known else {}
    reported_ms = to_epoch_ms(found.report.generated_at) if found.report.generated_at else 0
    for side in SIDES:
        topic, before = getattr(settings, side), getattr(old, side)
        if topic == before and is_known:
            continue
        if topic == old.predictions and "calibrate" in found.places:
            resumes[topic] = _offsets(found.places["calibrate"], found)
        else:
            times = places.unread_from_ms(settings, admin, {p: place for p, place in read.items() if p[0] == before})
            resumes[topic] = places.offsets_since(admin, topic, times.get(before, reported_ms))
    return resumes


def _offsets(known: Places, found: Survey) -> list[int]:
    return [place.offset if place.is_in(found.ids[topic]) else 0 for (topic, _), place in known.items()]


def _finish(settings: Settings, start: Start) -> None:
    trim(clients.connect(settings), start.trims)
    write_start(settings, replace(start, generation=start.generation + 1, unfinished=None, trims=[]))


def _check_stopped(settings: Settings) -> None:
    if group := running_group(settings, clients.connect(settings)):
        raise CalmonError(f"group {group} has members: stop every worker first, and allow a killed one 10 seconds")


def _relearning(plan: Plan, start: Start) -> Start:
    """As a first start, but that the output goes on where it stopped."""
    found, topics, origins = plan.found, names(plan.settings), dict(start.origins)
    emptied = (topics.rows, topics.join_changelog, topics.sums, topics.judge_changelog, topics.reports, topics.history)
    ends = places.ends_of(found.admin, emptied)
    for stage, queue in (("join", topics.rows), ("judge", topics.sums)):
        origins[stage] = places_at(queue, [end for topic, _, end in ends if topic == queue], found.ids)
    origins["calibrate"] = served = _served(plan, start)
    live_from = _offsets(served, found)
    promised_from = start.promised_from | {start.predictions: live_from}
    return replace(start, origins=origins, live_from=live_from, promised_from=promised_from, trims=ends)


def _keeping(plan: Plan, start: Start, writer: Writer) -> Start:
    """Every stage goes on from its place."""
    settings, found, old, topics = plan.settings, plan.found, plan.found.start, names(plan.settings)
    origins = start.origins | {"calibrate": _served(plan, start)} | {s: found.places[s] for s in ("join", "judge")}
    ids, promised_from, live_from = dict(start.topic_ids), old.promised_from | plan.resumes, old.live_from
    for topic in (start.predictions, start.outcomes):
        if topic in plan.resumes:
            origins["intake"] |= places_at(topic, plan.resumes[topic], ids)
        else:
            origins["intake"] |= {p: place for p, place in found.places["intake"].items() if p[0] == topic}
            ids[topic] = old.topic_ids.get(topic, ids[topic])
    if resumes := plan.resumes.get(start.predictions):
        live_from = list(map(max, _offsets(origins["calibrate"], found), resumes))
        origins["calibrate"] = places_at(start.predictions, live_from, ids)
    for source, first in found.broken_queues.items():
        _requeue(found, origins, source, first, writer)
    if any(topic == topics.rows for topic, _ in found.broken_queues):
        for shard in range(plan.shards):
            writer.send(topics.rows, wire.pack(RowBatch(outcomes_lost_until_ms=start.epoch)), partition=shard)
    if found.broken_queues or found.has_lost_places:  # a deletion or its answer may have been among what is lost
        for deletion in found.judge.ledger.names.deletions.values():
            for shard in deletion.shards:
                writer.send(topics.rows, wire.pack(RowBatch(deletion=deletion)), partition=shard)
    settled = settle_waiting(settings, found.judge.ledger, found.waiting) if found.damage else ()
    for sum_batch in (*found.salvaged, *settled, SumBatch(order=Order("republish"))):
        for record in records_of(sum_batch):
            writer.send(topics.sums, record)
    return replace(
        start,
        origins=origins,
        topic_ids=ids,
        live_from=live_from,
        promised_from=promised_from,
        learned_with=old.learned_with or start.learned_with,
        trims=[(*log, offset_of(found.admin, log, latest=True)) for log in found.lost_logs],
    )


def _requeue(found: Survey, origins: Origins, source: Partition, first: int, writer: Writer) -> None:
    """Write what can still be read of a damaged queue again at its end, and let its stage go on from there."""
    stage = "join" if source[0] == names(found.settings).rows else "judge"
    end = offset_of(found.admin, source, latest=True)
    origins[stage][source] = origins[stage][source]._replace(topic_id=found.ids[source[0]], offset=end)
    for record in filter(None, found.unread(stage, source, first, end)):
        writer.send(source[0], wire.pack(record), partition=source[1])


def _served(plan: Plan, start: Start) -> Places:
    """Where the output stopped. Where that is not known, as at a first start."""
    known = plan.found.places.get("calibrate", {})
    return {partition: known.get(partition, place) for partition, place in start.origins["calibrate"].items()}
