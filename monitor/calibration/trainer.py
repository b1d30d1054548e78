"""The keeper of one pool's calibrator: it reads ripe steps, and says what to publish to the registry."""

from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy

import numpy as np
from msgspec import Struct, structs

from monitor.calibration.classic import WEEK_STEPS
from monitor.calibration.creep import Creep
from monitor.calibration.gate import USEFUL_MOVE, flips
from monitor.calibration.member import Member, update_exemptions
from monitor.calibration.pairs import Pairs
from monitor.calibration.pool_residuals import PoolResiduals
from monitor.calibration.refit import Choice, Refit, new_refit
from monitor.calibration.registry import GATE, Event, Evidence, PoolLog, Record, Registry
from monitor.calibration.report import Standing, report_calibrator
from monitor.calibration.table import Curve
from monitor.drift.ripeness import Ripeness
from monitor.report.calibration import CalibratorReport
from monitor.report.notices import Notice
from monitor.settings import Settings
from monitor.sums.bins import sigmoid
from monitor.sums.history import History
from monitor.sums.periods import WINDOW_STEPS
from monitor.sums.series import effective_share, is_observed

Members = Mapping[str, tuple[History, Ripeness]]

REPLAY_STEPS = 400  # of a backlog, only so many of the newest steps with forecasts are learned
PATIENCE_STEPS = 10  # how far a pool's slowest stream may hold back the others
# Late pairs are worth a replay once they are this many, and this share of the window's pairs.
LATE_PAIRS, LATE_SHARE = 20, 0.25
LEAST_NEWS = USEFUL_MOVE / 4  # below the last part of a blend, which is the smallest promotion


class TrainerState(Struct):
    method: str
    refit: Refit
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
        self._peers: PoolResiduals | None = None
        self._peers_key = (0, 0)
        method = self._settings.method
        self._state = saved if saved and saved.method == method else TrainerState(method, new_refit(method, Curve()))

    def saved(self) -> TrainerState:
        return deepcopy(self._state)

    def update(
        self, members: Members, registry: Registry, now_ms: int, changed_from: int | None, may_replay: bool = True
    ) -> list[Record]:
        """Learn from the steps that have settled. However many they are, at most one version is published.

        More than a window of them is a replay, which is slow and can be put off.
        """
        self.awaits_replay, self.replayed_steps = False, 0
        if self._settings.method == "none":
            return []
        state, log = self._state, registry.log(self.pool)
        if changed_from is not None and self._missed_much(members, changed_from):
            state.members, state.learned, state.creep = {}, None, None
            state.refit = new_refit(state.method, state.refit.incumbent)
            self.revision += 1
        frontier = _frontier(members)
        if frontier is None or (state.learned is not None and frontier <= state.learned):
            return []
        is_replay = state.learned is None or frontier - state.learned > WINDOW_STEPS
        if is_replay and not may_replay:
            self.awaits_replay = True
            return []
        self._follow_operator(log)
        for step, parts in sorted(self._read(members, frontier).items()):
            self._learn(step, parts, promote=not log.pinned)
            self.replayed_steps += is_replay * len(parts)
        state.learned = frontier
        self.revision += 1
        return [] if log.pinned else self._publish(frontier, now_ms)

    def inherit(self, from_pool: str, registry: Registry, now_ms: int, stream: str | None = None) -> list[Record]:
        """Start a new pool with what `stream` was last served in another. A pin comes along."""
        source, log = registry.log(from_pool), registry.log(self.pool)
        if log.newest or self._state.published != Curve() or not registry.served(from_pool, stream)[0]:
            return []
        self._follow_operator(log)
        self._state.refit.serve(source.serving.curve)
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
        standing = Standing(state.members.get(stream, Member()), differs, state.refit, state.creep, self.awaits_replay)
        return report_calibrator(self.pool, stream, *members[stream], registry, self._settings, standing)

    def _missed_much(self, members: Members, changed_from: int) -> bool:
        state = self._state
        if state.learned is None or changed_from > state.learned:
            return False
        late = recent = 0.0
        for stream, (history, _) in members.items():
            member = state.members.get(stream)
            if member and member.learned is not None:
                n = history.by_step(None, member.learned + 1)[1]["n"]
                late, recent = late + n.sum() - member.pairs, recent + n[-WINDOW_STEPS:].sum()
        return late >= max(LATE_PAIRS, LATE_SHARE * recent)

    def _follow_operator(self, log: PoolLog) -> None:
        state = self._state
        if state.orders != log.orders:
            state.orders, state.published, state.exempt = log.orders, log.serving.curve, log.serving.exempt
            state.refit.serve(log.serving.curve)

    def _read(self, members: Members, frontier: int) -> dict[int, list[tuple[Member, Pairs]]]:
        """Each stream's unread steps. Those of a stream that lags behind the pool count as the pool's next step."""
        state = self._state
        state.members = {stream: state.members.get(stream) or Member() for stream in members}
        by_step: dict[int, list[tuple[Member, Pairs]]] = defaultdict(list)
        for stream, (history, ripeness) in members.items():
            member = state.members[stream]
            if ripeness.settled is None or (member.learned is not None and ripeness.settled <= member.learned):
                continue
            start, stop = None if member.learned is None else member.learned + 1, min(frontier, ripeness.settled) + 1
            steps, sums = history.by_step(start, stop)
            member.learned, member.pairs = stop - 1, member.pairs + float(sums["n"].sum())
            effective_weights = effective_share(sums["n"], sums["squared_weight"]) / history.design_effect
            too_old = 0 if state.learned is None else int(steps.searchsorted(state.learned, "right")) - WINDOW_STEPS
            first = max(0, too_old, len(steps) - REPLAY_STEPS)
            learned = first + np.flatnonzero((is_observed(sums) & (steps >= history.rolled_up.until))[first:])
            for step, emitted, effective_weight in zip(
                *(of[learned].tolist() for of in (steps, sums["emitted"], effective_weights)), strict=True
            ):
                pairs = Pairs.of_sums(*history.cells.rows(step, step + 1)[1:], effective_weight)
                missing_positives = _missing_positives(history, step) if emitted > pairs.n.sum() else 0.0
                if member.admit(pairs, emitted, missing_positives):
                    pool_step = step if state.learned is None else max(step, state.learned + 1)
                    by_step[pool_step].append((member, pairs))
        return by_step

    def _learn(self, step: int, parts: list[tuple[Member, Pairs]], promote: bool) -> None:
        state, learner = self._state, self._state.refit.learner
        candidate = learner.candidate.table() if learner.candidate else None
        if candidate and len(state.members) > 1:
            for member, pairs in parts:
                member.score(pairs, candidate, learner.shock_variance)
        update_exemptions(list(state.members.values()))
        if pooled := [pairs for member, pairs in parts if not member.exempt]:
            state.refit.advance(step, Pairs.together(pooled), candidate, promote, self._automatic)
            state.creep = state.creep or Creep(step)
            state.creep.observe(step, state.refit.incumbent)

    def _publish(self, step: int, now_ms: int) -> list[Record]:
        state, choice = self._state, self._state.refit.choice
        exempt = tuple(sorted(stream for stream, member in state.members.items() if member.exempt))
        if choice and state.refit.gate.distance(state.published.table(), choice.curve.table())[1] < LEAST_NEWS:
            choice = state.refit.choice = None  # a replay has come back to what is published already
        if not choice and (exempt == state.exempt or state.published == Curve()):
            return []
        if not self._automatic and state.published_step is not None and 0 <= step - state.published_step < WEEK_STEPS:
            return []  # proposals are for people to read
        curve, evidence = (choice.curve, self._evidence(choice)) if choice else (state.published, None)
        state.published, state.published_step, state.exempt, state.refit.choice = curve, step, exempt, None
        event = Event("fit", now_ms, GATE, self._automatic, 0, state.method, curve, exempt, evidence)
        return [event.record(self.pool)]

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


def _missing_positives(history: History, step: int) -> float:
    """How many positives were forecast among a step's forecasts that have no outcome."""
    sums = dict(zip(history.slices.fields, history.slices.rows(step, step + 1)[2], strict=True))
    return float((sums["emitted"] - sums["n"]) @ sigmoid(sums["emitted_logit"] / np.maximum(sums["emitted"], 1)))


def _frontier(members: Members) -> int | None:
    """The newest step that every stream has settled, but for those that lag far or have nothing more to settle."""
    settled = [(ripeness.settled, history) for history, ripeness in members.values() if ripeness.settled is not None]
    if not settled:
        return None
    newest = max(step for step, _ in settled)
    awaited = (
        step
        for step, history in settled
        if step >= newest - PATIENCE_STEPS and (history.newest_forecast_ms or 0) // history.step_ms > step
    )
    return min(awaited, default=newest)
