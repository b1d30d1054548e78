"""The keeper of one pool's calibrator: it reads ripe steps, and says what to publish to the registry."""

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np
from msgspec import Struct, structs

from monitor.arrays import Ints
from monitor.calibration.classic import WEEK_STEPS
from monitor.calibration.creep import Creep
from monitor.calibration.gate import flips
from monitor.calibration.member import Member, MemberRules
from monitor.calibration.pairs import Pairs
from monitor.calibration.pool_residuals import PoolResiduals
from monitor.calibration.refit import Choice, Refit, RefitState
from monitor.calibration.registry import GATE, Event, Evidence, PoolLog, Record, Registry
from monitor.calibration.report import Standing, report_calibrator
from monitor.calibration.sources import Source, frontier_of, read
from monitor.calibration.table import Curve
from monitor.drift.ripeness import NEVER, Ripeness
from monitor.report.document import CalibratorReport
from monitor.report.notices import Notice
from monitor.settings import Settings
from monitor.storage import wire
from monitor.sums.history import History
from monitor.sums.periods import WINDOW_STEPS

Members = Mapping[str, tuple[History, Ripeness]]

# Late pairs are worth a replay once they are this many, and this share of the window's pairs.
LATE_PAIRS, LATE_SHARE = 20, 0.25
_STEPS_AT_ONCE = 32  # offered to the learner, which takes those up to its next refit


class TrainerState(Struct):
    method: str
    refit: RefitState
    members: dict[str, Member] = {}
    learned: int | None = None  # the pool's newest step
    orders: int | None = None  # the operators' orders that have been taken in
    published: Curve = Curve()  # under manual approval, the last proposal
    published_step: int | None = None
    exempt: tuple[str, ...] = ()
    creep: Creep | None = None


class Trainer:
    def __init__(self, pool: str, settings: Settings, saved: TrainerState | None = None) -> None:
        self.pool = pool
        self.revision = 0
        self.awaits_replay = False
        self.replayed_steps = 0  # by the last update, over all of the pool's streams
        self._settings = settings.calibration
        self._step_ms = int(settings.time.step)
        self._automatic = self._settings.approval == "automatic"
        self._rules = MemberRules()
        self._peers: PoolResiduals | None = None
        self._peers_key = (0, 0)
        method = self._settings.method
        if saved is None or saved.method != method:
            saved = TrainerState(method, RefitState.new(method, Curve()))
        self._state = saved
        self.refit = Refit(self._state.refit)

    def saved(self) -> TrainerState:
        return wire.unpack(wire.pack(self._state), TrainerState)

    def update(self, members: Members, registry: Registry, now_ms: int, may_replay: bool = True) -> list[Record]:
        """Learn from the steps that have settled. However many they are, at most one version is published.

        More than a window of them is a replay, which can be put off.
        """
        sources = {stream: Source.now(*member) for stream, member in members.items()}
        return [event.record(self.pool) for event in self.follow(sources, np.array([now_ms]), registry, may_replay)]

    def follow(
        self, sources: Mapping[str, Source], moments_ms: Ints, registry: Registry, may_replay: bool = True
    ) -> list[Event]:
        """What `update` would have published, had it been called at each of these moments."""
        self.awaits_replay = False
        self.replayed_steps = 0
        if self._settings.method == "none":
            return []
        state, log = self._state, registry.log(self.pool)
        self._start_again_if_late(sources)
        learned = NEVER if state.learned is None else state.learned
        frontier = np.maximum.accumulate(np.append(learned, frontier_of(sources.values(), moments_ms)))
        if frontier[-1] == learned:
            return []
        is_replay = frontier[-1] > learned + WINDOW_STEPS
        if is_replay and not may_replay:
            self.awaits_replay = True
            return []
        self._follow_operator(log)
        state.members = {stream: state.members.get(stream) or Member() for stream in sources}
        parts = [
            (member, read(sources[stream], member, frontier, self._rules)) for stream, member in state.members.items()
        ]
        lessons = [(member, pairs) for member, pairs in parts if pairs]
        self.replayed_steps = sum(len(pairs) for _, pairs in lessons) if is_replay else 0
        state.learned = int(frontier[-1])
        self.revision += 1
        learn = self._learn_alone if len(sources) == 1 else self._learn_together
        pauses = chain(learn(lessons, frontier, not log.pinned) if lessons else (), [len(moments_ms)])
        events = (self._publish(int(frontier[n]), int(moments_ms[n - 1])) for n in pauses if not log.pinned)
        return [event for event in events if event]

    def inherit(self, from_pool: str, registry: Registry, now_ms: int, stream: str | None = None) -> list[Record]:
        """Start a new pool with what `stream` was last served in another. A pin comes along."""
        source, log = registry.log(from_pool), registry.log(self.pool)
        if log.newest or self._state.published != Curve() or not registry.served(from_pool, stream)[0]:
            return []
        self._follow_operator(log)
        self.refit.serve(source.serving.curve)
        self._state.published = source.serving.curve
        self.revision += 1
        event = structs.replace(source.serving, at_ms=now_ms, by=f"inherited from {from_pool}", version=0, exempt=())
        return [structs.replace(event, action="import" if source.pinned else "fit").record(self.pool)]

    def rename(self, old: str, new: str) -> None:
        if member := self._state.members.pop(old, None):
            self._state.members[new] = member
            self.revision += 1

    def republish(self, now_ms: int) -> list[Record]:
        state = self._state
        if self._served == Curve():
            return []
        return [Event("fit", now_ms, "rebuild", True, 0, state.method, self._served, state.exempt).record(self.pool)]

    def report(self, stream: str, members: Members, registry: Registry) -> tuple[CalibratorReport, list[Notice]]:
        state = self._state
        if len(members) > 1 and (self._peers is None or self._peers_key != (self.revision, len(members))):
            self._peers, self._peers_key = PoolResiduals(members), (self.revision, len(members))
        differs = len(members) > 1 and self._peers is not None and self._peers.differs(stream, members[stream][0])
        standing = Standing(state.members.get(stream, Member()), differs, self.refit, state.creep, self.awaits_replay)
        return report_calibrator(self.pool, stream, *members[stream], registry, self._settings, standing)

    def _start_again_if_late(self, sources: Mapping[str, Source]) -> None:
        """Forget what was learned, if many pairs have come for steps that were read already."""
        state = self._state
        known = [sources[stream].late_and_recent(state.members[stream]) for stream in sources.keys() & state.members]
        if sum(late for late, _ in known) >= max(LATE_PAIRS, LATE_SHARE * sum(recent for _, recent in known)):
            state.members = {}
            state.learned = state.creep = None
            state.refit = RefitState.new(state.method, state.refit.incumbent)
            self.refit = Refit(state.refit)
            self.revision += 1

    def _follow_operator(self, log: PoolLog) -> None:
        state = self._state
        if state.orders != log.orders:
            state.orders, state.published, state.exempt = log.orders, log.serving.curve, log.serving.exempt
            self.refit.serve(log.serving.curve)

    def _learn_alone(self, lessons: list[tuple[Member, Pairs]], frontier: Ints, promote: bool) -> Iterator[int]:
        """Learn one stream's steps. Pauses after each moment that may have news, and gives its place in `frontier`."""
        [(member, pairs)] = lessons
        member.exempt = False
        moments = frontier.searchsorted(pairs.steps)
        done = 0
        while done < len(pairs):
            stop = done + _STEPS_AT_ONCE
            if self._has_news:
                stop = min(stop, int(moments.searchsorted(moments[done], "right")))
            done += self._advance(pairs[done:stop], promote)
            if done == len(pairs) or moments[done] > moments[done - 1]:
                yield int(moments[done - 1])

    def _learn_together(self, lessons: list[tuple[Member, Pairs]], frontier: Ints, promote: bool) -> Iterator[int]:
        """The same for several streams. They go step by step, since each step can change which are exempt."""
        members = [member for member, pairs in lessons for _ in range(len(pairs))]
        pairs = Pairs.joined([pairs for _, pairs in lessons])
        order = pairs.steps.argsort(kind="stable")
        steps, firsts = np.unique(pairs.steps[order], return_index=True)
        moments = [*frontier.searchsorted(steps).tolist(), 0]
        for number, places in enumerate(np.split(order, firsts[1:])):
            parts, owners = pairs[places], [members[place] for place in places.tolist()]
            learned = self.refit.learner.state
            if learned.candidate:
                forecasts = np.array([parts.p, learned.candidate.table().apply(parts.p)])
                raw_losses, losses = parts.losses(forecasts, learned.shock_variance)
                for member, gain in zip(owners, (raw_losses - losses).tolist(), strict=True):
                    self._rules.score(member, gain)
            self._rules.update_exemptions(self._state.members.values())
            if pooled := parts[np.array([not member.exempt for member in owners])]:
                self._advance(pooled.as_one_step(int(steps[number])), promote)
            if moments[number + 1] != moments[number]:
                yield moments[number]

    def _advance(self, pairs: Pairs, promote: bool) -> int:
        state = self._state
        incumbent = state.refit.incumbent
        taken = self.refit.advance(pairs, promote, self._automatic)
        state.creep = state.creep or Creep(int(pairs.steps[0]))
        state.creep.observe(pairs.steps[:taken].tolist(), incumbent)
        return taken

    @property
    def _exempt(self) -> tuple[str, ...]:
        return tuple(sorted(stream for stream, member in self._state.members.items() if member.exempt))

    @property
    def _has_news(self) -> bool:
        state = self._state
        return bool(state.refit.choice) or (self._exempt != state.exempt and state.published != Curve())

    def _publish(self, step: int, now_ms: int) -> Event | None:
        state, refit = self._state, self._state.refit
        if refit.choice:
            move = self.refit.gate.distance(state.published.table(), refit.choice.curve.table())[1]
            if move < self.refit.useful_move / 4:  # less than the last part of any blend
                refit.choice = None  # a replay has come back to what is published already
        if not self._has_news:
            return None
        if not self._automatic and state.published_step is not None and 0 <= step - state.published_step < WEEK_STEPS:
            return None  # proposals are for people to read
        evidence = self._evidence(refit.choice) if refit.choice else None
        state.published = refit.choice.curve if refit.choice else state.published
        state.published_step = step
        state.exempt = self._exempt
        refit.choice = None
        return Event("fit", now_ms, GATE, self._automatic, 0, state.method, state.published, state.exempt, evidence)

    @property
    def _served(self) -> Curve:
        return self._state.published if self._automatic else self._state.refit.incumbent

    def _evidence(self, choice: Choice) -> Evidence:
        pairs = float(choice.trial[0].sum())
        raw_brier, replaced_brier, brier = (choice.briers / pairs).tolist()
        start, stop = choice.fitted_on
        flipped = flips(choice.trial, self._served.table(), choice.curve.table(), self._settings.thresholds)
        return Evidence(
            start * self._step_ms, stop * self._step_ms, round(pairs), brier, raw_brier, replaced_brier, flipped
        )
