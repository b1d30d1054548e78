import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from monitor.report.document import Summary
from monitor.settings import Settings
from monitor.web.catalogue import SECTIONS
from monitor.web.metrics import Collector
from tests.services.monitoring import output_of
from tests.web.exported import ONSET, StagedWorker, stream_report

AWKWARD = 'a "quoted\\ name",\n{ü} 😀'


@pytest.fixture
def worker():
    return StagedWorker(**{"news": stream_report(), AWKWARD: stream_report(drifting=False)})


@pytest.fixture
def collector(worker):
    return Collector(worker, Settings(predictions="asked", outcomes="told"))


def samples(collector):
    return [
        sample for family in text_string_to_metric_families(collector.scrape().decode()) for sample in family.samples
    ]


def values(collector, name, **labels):
    return [s.value for s in samples(collector) if s.name == name and s.labels == labels]


def test_promtool_finds_no_fault_with_the_whole_catalogue(collector):
    text = collector.scrape().decode()
    assert output_of("promtool", "check", "metrics", stdin=text) == ""
    typed = [line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")]
    assert sorted(typed) == sorted({metric.name for section in SECTIONS for metric in section.metrics})


@pytest.mark.parametrize(
    ("name", "labels", "value"),
    [
        ("calmon_structural_drift", {"stream": "news"}, 1),
        ("calmon_structural_drift", {"stream": AWKWARD}, 0),
        ("calmon_drift_z", {"stream": "news", "decile": "9"}, 3),
        ("calmon_drifting_deciles", {"stream": "news", "direction": "overconfident"}, 4),
        ("calmon_drifting_deciles", {"stream": "news", "direction": "too_low"}, 0),
        ("calmon_brier", {"stream": "news", "probability": "raw"}, 0.25),
        ("calmon_brier", {"stream": "news", "probability": "calibrated"}, 0.24),
        ("calmon_baseline_brier", {"stream": "news", "probability": "raw"}, 0.2),
        ("calmon_overall_calibration_slope", {"stream": "news"}, 0.42),
        ("calmon_calibration_slope", {"stream": "news"}, 0.5),
        ("calmon_calibration_intercept", {"stream": "news"}, 0.1),
        ("calmon_calibrator_version", {"pool": "desk"}, 3),
        ("calmon_rejected_total", {"topic": "asked", "reason": "no_id"}, 2),
        ("calmon_records_rejected_total", {"topic": "told"}, 1),
        ("calmon_input_lost_total", {}, 7),
        ("calmon_unobserved_total", {}, 3),
        ("calmon_input_lost_timestamp_seconds", {}, ONSET.timestamp()),
        ("calmon_incident_onset_timestamp_seconds", {"stream": "news"}, ONSET.timestamp()),
    ],
)
def test_a_series_has_its_public_name_and_the_reports_value(collector, name, labels, value):
    assert values(collector, name, **labels) == [value]


def test_only_the_stage_that_waits_says_so(collector, worker):
    worker.stages["join"].waiting = "the broker"
    assert [values(collector, "calmon_stage_waiting", stage=stage) for stage in ("join", "judge")] == [[1], [0]]


def test_latency_buckets_add_up(collector, worker):
    worker.stages["calibrate"].latency_counts = [5, 0, 2, *[0] * 8, 1]
    assert [values(collector, "calmon_latency_seconds_bucket", le=le) for le in ("0.01", "60.0", "+Inf")] == [
        [5],
        [7],
        [8],
    ]
    assert values(collector, "calmon_latency_seconds_count") == [8]


def test_a_stream_has_few_series_and_no_hash_in_them(collector):
    assert len([s for s in samples(collector) if s.labels.get("stream") == "news"]) <= 120
    assert b"60303ae2" not in collector.scrape()


def test_the_scrape_follows_streams_that_change_and_end(collector, worker):
    collector.scrape()
    changed = replace(stream_report(pool="other", drifting=False), window=Summary())
    worker.published = replace(worker.published, streams={"news": changed})
    assert values(collector, "calmon_structural_drift", stream="news") == [0]
    assert values(collector, "calmon_calibration_slope", stream="news") == []
    assert values(collector, "calmon_incident_size_points", stream="news") == []
    assert {s.labels.get(label) for s in samples(collector) for label in ("stream", "pool")} == {"news", "other", None}


def test_an_unchanged_stream_is_not_read_again(collector, worker):
    collector.scrape()
    worker.published.streams["news"].window = None  # reading it would fail
    assert values(collector, "calmon_calibration_slope", stream="news") == [0.5]


def test_until_the_report_is_read_only_the_workers_own_series_exist(collector, worker):
    worker.caught_up = False
    names = {sample.name for sample in samples(collector)}
    assert {name.split("_")[1] for name in names} == {"worker", "stage", "broker", "latency", "join"}
    assert "calmon_join_sample_ratio" not in names
