"""When records name a schema that cannot be had: is the fault theirs, or the registry's?

A stray record must be rejected, or it would stop its stage. Good records must wait for a registry that is wrong,
emptied or behind. Both get the same "not found", so this weighs other evidence. docs/schemas.md states the rule.
"""

import logging
from time import monotonic
from typing import NamedTuple

from monitor.errors import UnavailableError
from monitor.records.schemas import Suspect
from monitor.records.schemas.registry import SchemaRegistry

log = logging.getLogger(__name__)
_LARGEST_ID = 2**31 - 1  # ids are Java's int, from 1
_NEAR_IDS = 20  # a registry gives ids in order, so one that is behind lacks those just above its own
_LIKELY_SECONDS = 300  # how long one record waits whose id may well be real
_UNPROVEN_SECONDS = 30  # and one with a far-fetched id, before any record of the topic has decoded
_TRAFFIC_RECORDS = 10
_ASKING_SECONDS = 10  # in one try, so that a flood of distinct ids cannot cost the loop its place in the group
_WARNING_SECONDS = 60
_MOST_REMEMBERED = 1000


class _Evidence(NamedTuple):
    topic_id: int | None  # the latest schema of the topic's subject
    highest_id: int  # of those that the registry was just seen to serve


class Strays:
    """Call `begin`, then `should_ask` for each new id, then `judge`, on each try of one topic's batch."""

    def __init__(self, registry: SchemaRegistry, topic: str) -> None:
        self.last_used: bytes | None = None  # names the schema under which a record last decoded
        self._registry, self._topic = registry, topic
        self._has_decoded = False
        self._rejected: dict[bytes, frozenset[int]] = {}  # records by id, since any record last decoded
        self._waiting_since: dict[frozenset[int], float] = {}
        self._settled: set[bytes] = set()  # the held batch's ids that were found to be strays
        self._put_off: set[bytes] = set()
        self._began = 0.0
        self._warned_at: float | None = None

    def begin(self) -> None:
        self._began, self._put_off = monotonic(), set()

    def should_ask(self, prefix: bytes) -> bool:
        if self._is_ruled_out(prefix) or prefix in self._settled:
            return False
        if monotonic() - self._began > _ASKING_SECONDS:
            self._put_off.add(prefix)
        return prefix not in self._put_off

    def judge(self, suspects: list[Suspect], decoded: int) -> None:
        """Returns if the suspects' records are to be rejected, and raises UnavailableError if the batch must wait."""
        if decoded:
            self._has_decoded = True
            self._rejected.clear()
        suspects = [suspect for suspect in suspects if not self._is_ruled_out(suspect.prefix)]
        if asked := [s for s in suspects if s.prefix not in self._settled and s.prefix not in self._put_off]:
            self._settle(asked, decoded)
        if left := sum(suspect.prefix not in self._settled for suspect in suspects):
            raise UnavailableError(f"{left:,} schema ids in {self._topic} are still to be asked of {self._registry}")
        if suspects:
            self._warn(suspects[0])
        if len(self._rejected) > _MOST_REMEMBERED:
            self._rejected.clear()
        self._rejected |= {suspect.prefix: self._seen(suspect) for suspect in suspects}
        self._settled.clear()
        # The batch comes again if its transaction fails, and must not wait a second time.
        current = {suspect.frames for suspect in suspects}
        self._waiting_since = {frames: since for frames, since in self._waiting_since.items() if frames in current}

    def _seen(self, suspect: Suspect) -> frozenset[int]:
        return suspect.frames.union(self._rejected.get(suspect.prefix, ()))

    def _is_ruled_out(self, prefix: bytes) -> bool:
        name = self._registry.id_of(prefix)
        return name in self._registry.rejected_ids or (isinstance(name, int) and not 0 < name <= _LARGEST_ID)

    def _settle(self, suspects: list[Suspect], decoded: int) -> None:
        for suspect in suspects:
            if suspect.failure and self.last_used is None:  # the settings are wrong, more likely than the record
                raise suspect.failure
        evidence, now = self._examine(suspects[0]), monotonic()
        waiting = []
        for suspect in suspects:
            if monotonic() - now > _ASKING_SECONDS:
                break
            waited = now - self._waiting_since.setdefault(suspect.frames, now)
            if self._is_stray(suspect, evidence, decoded, waited):
                self._settled.add(suspect.prefix)
            else:
                waiting.append(suspect)
        if waiting:
            raise self._wait(waiting[0], "it may be behind, or not the producers' registry")

    def _examine(self, suspect: Suspect) -> _Evidence:
        """Raises where the registry is seen to be at fault, since its "not found" then means nothing."""
        registry, served = self._registry, [0]
        if self.last_used is not None:
            name = registry.id_of(self.last_used)
            if not registry.has(name):
                raise self._wait(suspect, f"it has also lost schema {name}, which it served before")
            served += [name] if isinstance(name, int) else []
        listed = topic_id = registry.latest_id(f"{self._topic}-value")
        if topic_id is None and self.last_used is None and not suspect.is_registered:
            subjects = registry.subjects()
            if subjects == []:
                raise self._wait(suspect, "it is empty")
            listed = registry.latest_id(subjects[0]) if subjects else None
        if listed is not None and not registry.has_any([listed]):
            raise self._wait(suspect, f"it lists schema {listed} and does not serve it")
        return _Evidence(topic_id, max(*served, listed or 0))

    def _is_stray(self, suspect: Suspect, evidence: _Evidence, decoded: int, waited: float) -> bool:
        records = len(self._seen(suspect))
        is_topics_own = self._registry.id_of(suspect.prefix) == evidence.topic_id
        if (evidence.topic_id is None and not self._has_decoded) or self._may_be_real(suspect, evidence):
            return records == 1 and waited >= _LIKELY_SECONDS
        if not self._has_decoded and not is_topics_own:
            return records == 1 and waited >= _UNPROVEN_SECONDS
        return records < _TRAFFIC_RECORDS or records <= decoded

    def _may_be_real(self, suspect: Suspect, evidence: _Evidence) -> bool:
        """Whether a producer's serializer, and not chance, is likely to have written an id that cannot be had."""
        name = self._registry.id_of(suspect.prefix)
        if suspect.is_registered:
            return False
        if suspect.failure:
            return True
        if not isinstance(name, int):
            return suspect.is_in_header  # where serializers put a GUID
        # The id itself is asked for again, in case the registry came back while it was examined.
        return name <= evidence.highest_id + _NEAR_IDS or self._registry.has_any([name - _NEAR_IDS, name - 1, name])

    def _cause(self, suspect: Suspect) -> str:
        name = self._registry.id_of(suspect.prefix)
        if suspect.failure:
            return f"records in {self._topic} name schema {name}: {suspect.failure}"
        if suspect.is_registered:
            return f"records in {self._topic} do not fit schema {name} of {self._registry}"
        return f"{self._registry} has no schema {name}, which records in {self._topic} name"

    def _wait(self, suspect: Suspect, why: str) -> UnavailableError:
        mend = f"To reject those records, set schema_registry.reject.ids={self._registry.id_of(suspect.prefix)}"
        return UnavailableError(f"{self._cause(suspect)}; {why}. {mend}")

    def _warn(self, suspect: Suspect) -> None:
        if self._warned_at is None or monotonic() - self._warned_at > _WARNING_SECONDS:
            self._warned_at = monotonic()
            log.warning("%s: they are rejected", self._cause(suspect))
