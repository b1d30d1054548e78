"""The fleet, stream and pipeline dashboards. Every worker serves the same report, hence each `max`."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.dashboard import VariableHide

from deploy.generate.panels import (
    Panel,
    Property,
    board,
    choice,
    figure,
    in_words,
    lines,
    marks,
    reliability,
    rows,
    scoped,
    timeline,
    z_map,
)

STATES = {0: ("ok", "green"), 1: ("warming up", "blue"), 2: ("stale", "orange"), 3: ("drifting", "red")}
YES_OR_NO = {0: ("no", "text"), 1: ("yes", "green")}
_STATE = " or ".join(
    f'{n} * calmon_stream_state{{state="{text.replace(" ", "_")}"}}' for n, (text, _) in STATES.items()
)
_STREAM_URL = "/d/calmon-stream?${datasource:queryparam}&${job:queryparam}&var-stream=${__value.raw:percentencode}"
_BRIER_GAIN = 'calmon_brier{probability="raw"} - ignoring (probability) calmon_brier{probability="calibrated"}'
WORST = 10  # streams in each of the fleet's graphs


def _each(labels: str, expr: str) -> str:
    return scoped(f"max by ({labels}) ({expr})")


def _own(expr: str, labels: str = "stream") -> str:
    """A figure of the chosen stream."""
    return scoped(f"max by ({labels}) ({expr})", 'stream="${escaped:raw}"')


def _rate(counter: str) -> str:
    return f"rate({counter}[$__rate_interval])"


def _streams_in(state: str) -> str:
    return "sum(" + _each("stream", f'calmon_stream_state{{state="{state}"}}') + ")"


def _worst(title: str, about: str, expr: str) -> Panel:
    return lines(title, about, {"{{stream}}": f"topk({WORST}, {_each('stream', expr)})"})


def _linked(table: Panel) -> Panel:
    link = {"title": "Open the stream", "url": _STREAM_URL + "&${__url_time_range}"}
    return table.override_by_name("stream", [Property("links", [link])])


def _report_age() -> Panel:
    age = scoped("time() - max(calmon_report_timestamp_seconds)")
    return figure("Age of the report", "The judge publishes at least every 30 seconds.", age, "s")


def _warnings(expr: str, width: int) -> Panel:
    about = "The worker's page explains each one."
    return timeline("Warnings", about, "{{code}}", expr, {1: ("raised", "orange")}, width)


def fleet() -> Dashboard:
    columns = {
        "state": _STATE,
        "drifting deciles": "calmon_drifting_deciles",
        "pairs": "calmon_pairs",
        "Brier, raw": 'calmon_brier{probability="raw"}',
        "Brier, calibrated": 'calmon_brier{probability="calibrated"}',
        "slope": "calmon_calibration_slope",
        "intercept": "calmon_calibration_intercept",
        "coverage": "calmon_coverage_ratio",
    }
    streams = (
        rows(
            "Streams",
            "Worst first; the figures are the window's.",
            {k: _each("stream", e) for k, e in columns.items()},
            "state",
        )
        .override_by_name(
            "state", [Property("mappings", in_words(STATES)), Property("custom.cellOptions", {"type": "color-text"})]
        )
        .override_by_name("coverage", [Property("unit", "percentunit")])
    )
    incident_columns = {
        "size in points": _each("stream", "calmon_incident_size_points"),
        "onset": "1000 * " + _each("stream", "calmon_incident_onset_timestamp_seconds"),
        "compensating": _each("stream", "calmon_calibrator_compensating and calmon_structural_drift == 1"),
        "open": _each("stream, kind, cause", "calmon_incident_info"),
    }
    incidents = (
        rows("Open incidents", "Each of these has paged.", incident_columns, "size in points", 14)
        .no_value("none")
        .override_by_name("onset", [Property("unit", "dateTimeAsIso")])
        .override_by_name("compensating", [Property("mappings", in_words(YES_OR_NO))])
        .override_by_name("open", [Property("custom.hidden", True), Property("custom.hideFrom", {"viz": True})])
    )
    warnings = {"raised": _each("stream, code", "calmon_stream_warning")}
    panels = [
        figure(
            "Drifting",
            "Streams with an open incident.",
            f"sum({_each('stream', 'calmon_structural_drift')})",
            alarm="red",
        ),
        figure("Stale", "Streams with no recent data.", _streams_in("stale"), alarm="orange"),
        figure("Warming up", "Streams with too little data for a verdict.", _streams_in("warming_up")),
        figure("Ok", "Streams that are judged and have not drifted.", _streams_in("ok")),
        figure("Workers", "Workers that Prometheus reaches.", scoped("count(calmon_worker_info)")),
        _report_age(),
        _linked(streams),
        _linked(incidents),
        _linked(rows("Warnings", "The worker's page explains each one.", warnings, "stream", 10).no_value("none")),
        timeline("State", "As calmon saw it at the time.", "{{stream}}", _each("stream", _STATE), STATES),
        _worst("Largest |z|", "Of any decile, against the baseline.", "abs(calmon_drift_z)"),
        _worst("Slope's distance from 1", "Over- or underconfidence.", "abs(calmon_calibration_slope - 1)"),
        _worst("Brier saved by calibration", "Raw less calibrated, in the window.", _BRIER_GAIN),
    ]
    return board("calmon-fleet", "calmon: fleet", panels)


def _coefficient(name: str, about: str) -> Panel:
    metric = f"calmon_calibration_{name}"
    queries = {
        "window": _own(metric),
        "baseline": _own(f"calmon_baseline_calibration_{name}"),
        "+2 × error": _own(f"{metric} + 2 * {metric}_se"),
        "−2 × error": _own(f"{metric} - 2 * {metric}_se"),
    }
    return lines(name.capitalize(), about, queries)


def stream() -> Dashboard:
    version = f"{_each('pool', 'calmon_calibrator_version')} and on (pool) {_own('calmon_stream_info', 'pool')}"
    brier = {
        "{{probability}}": _own("calmon_brier", "probability"),
        "raw, baseline": _own('calmon_baseline_brier{probability="raw"}'),
    }
    parts = {
        "miscalibration": _own("calmon_mcb"),
        "discrimination": _own("calmon_dsc"),
        "uncertainty": _own("calmon_uncertainty"),
    }
    ages = {
        "newest forecast": _own("time() - calmon_newest_forecast_timestamp_seconds"),
        "newest outcome": _own("time() - calmon_newest_outcome_timestamp_seconds"),
        "wait before a step is judged": _own("calmon_ripening_seconds"),
    }
    deciles = (_own(f"calmon_decile_{name}", "decile") for name in ("predicted", "calibrated", "observed"))
    panels = [
        figure("State", "Drifting while an incident is open.", _own(_STATE)).mappings(in_words(STATES)),
        figure(
            "Shift",
            "Of the open incident, in points of probability.",
            _own("calmon_incident_size_points or 0 * calmon_structural_drift"),
            alarm="red",
        ).decimals(1),
        figure(
            "Compensating",
            "Whether the calibrator removes most of the miscalibration.",
            _own("calmon_calibrator_compensating"),
        ).mappings(in_words(YES_OR_NO)),
        figure("Calibrator", "The pool's version; 0 is the identity.", version, "none"),
        figure("Pairs", "In the window.", _own("calmon_pairs")),
        figure(
            "Coverage", "The window's forecasts that have an outcome.", _own("calmon_coverage_ratio"), "percentunit"
        ),
        reliability("Reliability", "Observed rate against mean probability, by decile of the window.", *deciles),
        z_map(
            "z by decile",
            "Above zero, outcomes are 1 more often than the baseline leads one to expect.",
            _own("calmon_drift_z", "decile"),
        ),
        lines("Brier score", "In the window. Lower is better.", brier),
        _coefficient("slope", "1 is calibrated; below 1 is overconfident."),
        _coefficient("intercept", "0 is calibrated; below 0 the forecasts are too high."),
        lines("Parts of the Brier score", "CORP. Recalibration can remove only the miscalibration.", parts),
        lines(
            "Drifting deciles",
            "Beyond drift.z, by direction.",
            {"{{direction}}": _own("calmon_drifting_deciles", "direction")},
        ),
        lines(
            "Shift of the raw scores",
            "Moves before outcomes arrive. It never pages.",
            {"shift": _own("calmon_score_shift")},
        ),
        lines("Age of the data", "By the records' own times.", ages, "s"),
        lines(
            "Waiting for an outcome",
            "The stream's pending forecasts.",
            {"pending": _own("calmon_stream_pending")},
            "short",
        ),
        _warnings(_own("calmon_stream_warning", "code"), 8).no_value("none"),
    ]
    events = [
        marks("Changes", "purple", _own("calmon_last_change_timestamp_seconds", "what"), "New {{what}}"),
        marks("Promotions", "blue", version, "New calibrator for {{pool}}"),
        marks("Incidents", "red", _own("calmon_structural_drift"), "An incident opened or ended"),
    ]
    chosen = choice("stream", "Stream", scoped("calmon_structural_drift"))
    # None of Grafana's formats makes a PromQL string of every name: each leaves a quote or the backslash as it is.
    # So the name goes percent-encoded into a lookup of the worker's own escaped form.
    name = scoped("calmon_stream_name_info", 'encoded="${stream:percentencode}"')
    escaped = choice("escaped", "Stream, escaped", name).hide(VariableHide.HIDE_VARIABLE)
    escaped.build().skip_url_sync = True
    return board("calmon-stream", "calmon: stream", panels, chosen, escaped).annotations(events)


def pipeline() -> Dashboard:
    def by_stage(expr: str) -> dict[str, str]:
        return {"{{stage}}": scoped(f"sum by (stage) ({expr})")}

    def by_topic(counter: str) -> dict[str, str]:
        return {"{{topic}}": _each("topic", _rate(counter))}

    def rates(*names: str) -> dict[str, str]:
        return {name: _each("job", _rate(f"calmon_{name}_total")) for name in names}

    def latency(quantile: float) -> str:
        return scoped(f"histogram_quantile({quantile}, sum by (le) ({_rate('calmon_latency_seconds_bucket')}))")

    waiting = {"predictions": _each("job", "calmon_pending"), "outcomes": _each("job", "calmon_orphans")}
    memory = {
        "{{instance}}": _each("instance", 'calmon_stage_state_bytes{stage="join"}'),
        "join.max_memory": _each("job", "calmon_join_memory_limit_bytes"),
    }
    rejected = _each("topic, reason", "calmon_rejected_total or calmon_records_rejected_total == 0")
    transactions = {name: scoped(f"sum({_rate(f'calmon_stage_{name}_total')})") for name in ("commits", "aborts")}
    condition = _each(
        "instance, stage",
        "4 * calmon_stage_failed > 0 or 3 * (1 - calmon_broker_up) > 0 or 2 * calmon_stage_waiting > 0"
        " or calmon_stage_restoring",
    )
    conditions = {
        0: ("ok", "green"),
        1: ("restoring", "blue"),
        2: ("waiting", "yellow"),
        3: ("no broker", "orange"),
        4: ("stopped", "red"),
    }
    lost = {
        "records lost": _each("job", "calmon_input_lost_total"),
        "unobserved predictions": _each("job", "calmon_unobserved_total"),
    }
    panels = [
        figure("Workers", "Workers that Prometheus reaches.", scoped("count(calmon_worker_info)")),
        figure(
            "Cut off",
            "Workers that cannot reach Kafka.",
            scoped("sum(1 - min by (instance) (calmon_broker_up))"),
            alarm="red",
        ),
        _report_age(),
        figure("Pairs", "Made since the first start.", _each("job", "calmon_joined_total")),
        figure(
            "Rejected",
            "Records rejected since the first start.",
            f"sum({_each('topic', 'calmon_records_rejected_total')})",
            alarm="orange",
        ),
        figure(
            "Joined share",
            "Below 100% under join.sample or at the memory limit.",
            _each("job", "calmon_join_sample_ratio"),
            "percentunit",
        ),
        lines("Records read", "Per second.", by_topic("calmon_records_read_total"), "cps"),
        lines(
            "Latency",
            "From a prediction's Kafka timestamp to its committed output.",
            {"median": latency(0.5), "p99": latency(0.99)},
            "s",
        ),
        lines("Lag", "Records that each stage has yet to read.", by_stage("calmon_stage_lag_records"), "short"),
        lines(
            "The join",
            "What became of predictions, per second.",
            rates("joined", "expired", "unobserved", "thinned"),
            "cps",
        ),
        lines("Waiting for the other side", "Pending predictions, and orphan outcomes.", waiting, "short"),
        lines("Memory of the join", "By worker.", memory, "bytes"),
        lines(
            "Rejected by reason",
            "Since the first start.",
            {"{{topic}} {{reason}}": rejected},
            "short",
        ),
        lines("Duplicates", "Per second.", by_topic("calmon_duplicates_total"), "cps"),
        lines("Late and contradicting outcomes", "Per second.", rates("late", "conflicts"), "cps"),
        lines("Lost input", "Removed from an input topic before it was read, since the first start.", lost, "short"),
        lines("Transactions", "Per second. A rebalance costs an abort, and loses nothing.", transactions, "cps"),
        lines(
            "Partitions",
            "By worker, over all its stages.",
            {"{{instance}}": scoped("sum by (instance) (calmon_stage_partitions)")},
        ),
        timeline(
            "Stages", "The condition of each stage on each worker.", "{{instance}} {{stage}}", condition, conditions
        ),
    ]
    return board("calmon-pipeline", "calmon: pipeline", panels)


DASHBOARDS = {"fleet": fleet, "stream": stream, "pipeline": pipeline}
