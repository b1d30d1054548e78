"""The alerts, defined once for Prometheus and for Grafana. docs/runbook.md has an entry for each.

Every worker serves the same report, so each expression sums workers away. An alert's labels are only what it is about:
whatever may change while it lasts, such as an incident's cause, goes into its text.
"""

from dataclasses import dataclass
from typing import Literal

from monitor.report.vitals import STUCK_AFTER_SECONDS

# The labels that tell one deployment of calmon from another. Those that a Prometheus does not set are simply empty.
DEPLOYMENT_LABELS = ("cluster", "namespace", "job")
DEPLOYMENT = ", ".join(DEPLOYMENT_LABELS)
WORKER = f"{DEPLOYMENT}, instance"
STREAM = f"{DEPLOYMENT}, stream"
STAGE = f"{DEPLOYMENT}, stage"

# How long an open drift stays firing with no worker to say so. CalmonDown has paged long before.
MEMORY = "1h"
# A warning outlasts its condition by this long, which carries it over a restart and keeps it from flapping.
LINGER = "15m"

SETTLED_SECONDS = 60
INPUT_LOST_HOURS = 6  # how long a loss pages
REJECTED_SHARE = 0.01
LAG_SECONDS = 300
MEMORY_SHARE = 0.9
DRIFTING_DECILES = 3


@dataclass(frozen=True)
class Detail:
    """A phrase about one of the stream's series. `text` is a Go template over its `.Labels` and `.Value`."""

    metric: str
    text: str


@dataclass(frozen=True)
class Alert:
    """Fires where `value` exceeds `above`. A healthy deployment has a `value` too, so that Grafana sees data.

    `summary` and `description` are Go templates in which $value is that number.
    """

    name: str
    severity: Literal["critical", "warning", "info"]
    value: str
    summary: str
    description: str
    above: float = 0
    details: tuple[Detail, ...] = ()
    pending_for: str = "15m"
    lingers_for: str | None = LINGER


def _stream_warning(*codes: str) -> str:
    return f"""max by ({STREAM}) (
  calmon_stream_warning{{code=~"{"|".join(codes)}"}} or 0 * calmon_structural_drift
)"""


# The page believes the worker with the newest report, so one that lags or is cut off cannot hold or clear it. If that
# worker has just gone, its last word stands until another has a newer one. Unlike keep_firing_for, this delays nothing.
_NEWEST = f"topk by ({DEPLOYMENT}) (1, last_over_time(calmon_report_timestamp_seconds[{MEMORY}]))"
_DRIFT = f"""max by ({STREAM}) (
  (
    calmon_structural_drift
    or
    (last_over_time(calmon_structural_drift[{MEMORY}]) unless on ({WORKER}) calmon_report_timestamp_seconds)
  )
  unless on ({WORKER}) (
    last_over_time(calmon_report_timestamp_seconds[{MEMORY}])
    unless
    {_NEWEST}
  )
)"""

# A worker counts once it has stayed up a while: one that crashes at every start answers a scrape now and then.
_DOWN = f"""0 * group by ({DEPLOYMENT}) (
  calmon_worker_info unless on ({WORKER}) (time() - calmon_worker_start_timestamp_seconds < {SETTLED_SECONDS})
)
or
group by ({DEPLOYMENT}) (last_over_time(calmon_worker_info[1d]) or up{{job=~".*calmon.*"}} == 0)"""

# A stage that has stopped, waits, does not turn, or only aborts. Or a report that is old or missing, for any reason.
# A wait for the broker counts only if every worker's stage waits, since the others take over its partitions.
_STUCK = f"""max by ({STAGE}) (
  calmon_stage_failed == 1
  or
  group by ({STAGE}) (calmon_stage_waiting == 1 and calmon_broker_up == 1)
  or
  min by ({STAGE}) (calmon_stage_waiting) == 1
  or
  group by ({STAGE}) (time() - calmon_stage_turned_timestamp_seconds > {STUCK_AFTER_SECONDS:g})
  or
  group by ({STAGE}) (increase(calmon_stage_aborts_total[5m]) > 0 unless increase(calmon_stage_commits_total[5m]) > 0)
  or
  label_replace(
    group by ({DEPLOYMENT}) (last_over_time(calmon_worker_info[3m]))
    unless on ({DEPLOYMENT})
    (time() - last_over_time(calmon_report_timestamp_seconds[5m]) < {STUCK_AFTER_SECONDS:g}),
    "stage", "judge", "", ""
  )
  or
  calmon_stage_failed
)"""

# A loss is usually found by workers that have just come back, whose counters start above zero and show no increase.
_INPUT_LOST = f"""max by ({DEPLOYMENT}) (
  time() - max_over_time(calmon_input_lost_timestamp_seconds[{INPUT_LOST_HOURS}h]) < bool {INPUT_LOST_HOURS * 3600}
  or
  0 * calmon_worker_info
)"""

PAGES = (
    Alert(
        "CalmonStructuralDrift",
        "critical",
        _DRIFT,
        "The calibration of stream {{ $labels.stream }} has drifted",
        "Its probabilities no longer mean what they did.",
        details=(
            Detail("calmon_incident_info", "Kind: {{ .Labels.kind }}. Likely cause: {{ .Labels.cause }}."),
            Detail("calmon_incident_size_points", 'Size: {{ printf "%.1f" .Value }} points of probability.'),
            Detail("calmon_incident_onset_timestamp_seconds", "Onset: {{ humanizeTimestamp .Value }}."),
            Detail(
                "calmon_calibrator_compensating",
                "The calibrator is {{ if not .Value }}not {{ end }}compensating.",
            ),
        ),
        pending_for="0s",  # the detector has already weighed the evidence
        lingers_for=None,
    ),
    Alert(
        "CalmonDown",
        "critical",
        _DOWN,
        "No calmon worker of {{ $labels.job }} stays up",
        "Predictions are not being calibrated, and drift would go unseen. The inputs wait in Kafka.",
        pending_for="5m",
        lingers_for="5m",
    ),
    Alert(
        "CalmonStuck",
        "critical",
        _STUCK,
        "The {{ $labels.stage }} stage of {{ $labels.job }} makes no progress",
        "It has stopped, waits, hangs or cannot commit. The workers' /readyz and logs say why.",
        pending_for="5m",
        lingers_for="5m",
    ),
    Alert(
        "CalmonInputLost",
        "critical",
        _INPUT_LOST,
        "Records left an input topic of {{ $labels.job }} before they were read",
        "Retention or a deletion removed them. Serving goes on, but lost predictions never reach the output.",
        pending_for="0s",
        lingers_for=None,
    ),
)

STREAM_WARNINGS = (
    Alert(
        "CalmonDecilesDrifting",
        "warning",
        f"max by ({STREAM}) (calmon_drifting_deciles)",
        "{{ $value }} deciles of stream {{ $labels.stream }} have moved in one direction",
        "This may be the start of a drift. It also happens by chance a few times a year.",
        above=DRIFTING_DECILES - 1,
    ),
    Alert(
        "CalmonResolutionLost",
        "warning",
        _stream_warning("resolution_lost"),
        "Stream {{ $labels.stream }} no longer tells outcomes apart",
        "Recalibration cannot help. The fault is upstream, in the model or its inputs.",
    ),
    Alert(
        "CalmonStandingMiscalibration",
        "warning",
        _stream_warning("standing_miscalibration", "inverted_outcomes"),
        "Stream {{ $labels.stream }} has been miscalibrated from the start",
        "Act on calibrated_probability, and check that an outcome of 1 means what the forecast predicts.",
    ),
    Alert(
        "CalmonCalibratorCreep",
        "warning",
        _stream_warning("calibrator_creep"),
        "The calibrator of stream {{ $labels.stream }} pulls ever further one way",
        "It is hiding a slow decay of the model.",
    ),
    Alert(
        "CalmonOutcomesStopped",
        "warning",
        _stream_warning("outcomes_stopped"),
        "Outcomes for stream {{ $labels.stream }} have stopped",
        "Forecasts still arrive, but drift cannot be seen without their outcomes.",
    ),
    Alert(
        "CalmonLowCoverage",
        "warning",
        _stream_warning("low_coverage", "one_class", "executed_only"),
        "Too few forecasts of stream {{ $labels.stream }} get an outcome",
        "Those that do may not be typical, so its scores may be biased.",
    ),
    Alert(
        "CalmonStreamStale",
        "warning",
        f'max by ({STREAM}) (calmon_stream_state{{state="stale"}})',
        "Stream {{ $labels.stream }} has no recent data",
        "Its figures describe the past.",
    ),
    Alert(
        "CalmonDecileDrift",
        "info",
        f"""max by ({STREAM}, decile) (abs(calmon_drift_z))
/ on ({DEPLOYMENT}) group_left ()
max by ({DEPLOYMENT}) (calmon_drift_z_threshold)""",
        "Decile {{ $labels.decile }} of stream {{ $labels.stream }} is beyond drift.z",
        'Its z is {{ printf "%.1f" $value }} times the threshold. One decile in twenty is beyond 1.96 by chance.',
        above=1,
    ),
)

PIPELINE_WARNINGS = (
    Alert(
        "CalmonRecordsRejected",
        "warning",
        f"""max by ({DEPLOYMENT}, topic) (
  increase(calmon_records_rejected_total[1h]) / clamp_min(increase(calmon_records_read_total[1h]), 1)
)""",
        "{{ humanizePercentage $value }} of the records on {{ $labels.topic }} are rejected",
        "They are left out of the scores. calmon_rejected_total has the reasons, and the .rejected topic the records.",
        above=REJECTED_SHARE,
        pending_for="5m",
    ),
    Alert(
        "CalmonLagging",
        "warning",
        f"""sum by ({STAGE}) (calmon_stage_lag_records)
/
clamp_min(sum by ({STAGE}) (rate(calmon_stage_records_total[5m])), 1)""",
        "The {{ $labels.stage }} stage of {{ $labels.job }} is behind",
        "At its present rate it has {{ humanizeDuration $value }} of work waiting.",
        above=LAG_SECONDS,
    ),
    Alert(
        "CalmonMemoryLimit",
        "warning",
        f"""max by ({DEPLOYMENT}) (
  calmon_stage_state_bytes{{stage="join"}} / on ({WORKER}) calmon_join_memory_limit_bytes
  or
  calmon_warning{{code="thinning"}}
)""",
        "The join of {{ $labels.job }} has reached or is near join.max_memory",
        "At the limit every prediction is still calibrated, but only a sample is joined, so drift takes longer to see.",
        above=MEMORY_SHARE,
    ),
    Alert(
        "CalmonStreamLimit",
        "warning",
        f'max by ({DEPLOYMENT}) (calmon_warning{{code="too_many_streams"}} or 0 * calmon_worker_info)',
        "{{ $labels.job }} has more streams than limits.streams",
        "Those beyond the limit are not watched.",
    ),
    Alert(
        "CalmonBrokerUnreachable",
        "warning",
        f"sum by ({DEPLOYMENT}) (1 - min by ({WORKER}) (calmon_broker_up))",
        "{{ $value }} of the workers of {{ $labels.job }} cannot reach Kafka",
        "Any others take over their partitions. If none is left, CalmonStuck pages.",
        pending_for="2m",
    ),
    Alert(
        "CalmonJobShared",
        "warning",
        f"count by ({DEPLOYMENT}) (group by ({DEPLOYMENT}, name) (calmon_worker_info))",
        "{{ $value }} deployments of calmon are scraped as the one job {{ $labels.job }}",
        "The rules take them for one, and may miss a drift. Give each its own job label.",
        above=1,
    ),
)

GROUPS = {"calmon-pages": PAGES, "calmon-streams": STREAM_WARNINGS, "calmon-pipeline": PIPELINE_WARNINGS}
