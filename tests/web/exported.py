"""A worker whose report and vitals a test sets by hand."""

import time
from datetime import UTC, datetime

from monitor.report.document import (
    Breakdown,
    CalibratorReport,
    Change,
    Counts,
    Course,
    Decile,
    Incident,
    JoinHealth,
    Promotion,
    Report,
    StreamReport,
    Summary,
)
from monitor.report.notices import Notice
from monitor.report.vitals import Vitals
from monitor.sums.series import Series

ONSET = datetime(2026, 3, 1, tzinfo=UTC)


def summary(brier):
    scores = ["log_loss", "ece", "reliability", "resolution", "mcb", "dsc", "uncertainty", "intercept_se", "slope_se"]
    return Summary(
        n=1000,
        positives=400,
        brier=brier,
        calibrated_brier=brier - 0.01,
        intercept=0.1,
        slope=brier * 2,
        **dict.fromkeys(scores, 1 / 7),
    )


def stream_report(pool="desk", drifting=True):
    incident = Incident(number=1, paged_at=ONSET, onset=ONSET, kind="overconfident", size_points=8.5)
    promotion = Promotion(version=3, at=ONSET, method="adaptive", held_out_brier=0.2, held_out_raw_brier=0.22)
    change = Change(at=ONSET, what="prompt", before="9f86d081", after="60303ae2")
    return StreamReport(
        state="drifting" if drifting else "ok",
        verdict="",
        window=summary(0.25),
        baseline=summary(0.2),
        overall=summary(0.21),
        course=Course(),
        deciles=[
            Decile(decile=d, n=100, predicted=d / 11, observed=d / 13, calibrated=d / 12, z=d / 3) for d in range(10)
        ],
        drifting_deciles={"overconfident": 4},
        incidents=[incident] if drifting else [],
        warnings=[Notice("score_shift", "")],
        calibrator=CalibratorReport(pool=pool, version=3, history=[promotion]),
        breakdown=Breakdown(changes=[change], score_shift=0.3),
        join=JoinHealth(coverage=0.99, wait_seconds=60, ripe_until=ONSET, newest_forecast=ONSET, newest_outcome=ONSET),
    )


class StagedWorker:
    def __init__(self, **streams):
        rejected = {"rejected_predictions": {"no_id": 2}, "rejected_outcomes": {"empty": 1}}
        counts = Counts(predictions=50, outcomes=40, input_lost=7, unobserved=3, **rejected)
        self.published = Report(
            generated_at=ONSET, counts=counts, input_lost_at=ONSET, streams=streams, warnings=[Notice("thinning", "")]
        )
        self.caught_up = True
        self.stages = {stage: Vitals(turned_at=time.time(), broker_up=True) for stage in ("calibrate", "join", "judge")}

    def report(self):
        return self.published

    def histories(self, streams):
        return [Series(86_400_000) for _ in streams]

    def has_report(self):
        return self.caught_up

    def vitals(self):
        return self.stages
