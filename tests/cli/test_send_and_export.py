import csv
import json

import pandas
import pytest
from click.testing import CliRunner

import monitor
from monitor.cli.main import main
from monitor.files import joined
from monitor.files.backfill import log_records
from monitor.files.other_fields import MOST_COLUMNS
from monitor.records.fields import BACKFILL_HEADER, OUTPUT_FIELDS
from monitor.settings import load_settings
from tests.files.samples import RESOLVED, TIME, P, Y, story
from tests.records.examples import outcome, prediction
from tests.services.deployment import Deployment
from tests.services.support import wait_until

# An audit's overall terms come from the rows and a worker's from bins, so those that bins change are not compared.
FIGURES = ("n", "positives", "brier", "log_loss", "ece", "reliability", "resolution")


def figures(report):
    found = {}
    for name, stream in report["streams"].items():
        found |= {(name, period, term): stream[period][term] for period in ("overall", "window") for term in FIGURES}
        found |= {(name, decile["decile"], term): decile[term] for decile in stream["deciles"] for term in ("n", "z")}
    return pytest.approx(found)


def succeeded(process):
    assert process.returncode == 0, process.stderr
    return process.stdout


def export(deployment, *arguments):
    done = CliRunner().invoke(main, ["export", *map(str, arguments), *deployment.flags], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def exported_rows(deployment, *arguments):
    """Each forecast's columns beyond the roles', by its id."""
    path = deployment.folder / "rows.jsonl"
    export(deployment, path, *arguments)
    rows = map(json.loads, path.read_bytes().splitlines())
    return {row["run_id"]: dict(list(row.items())[list(row).index(RESOLVED) + 1 :]) for row in rows}


def filled(row):
    return {name: value for name, value in row.items() if value is not None}


def assert_worker_agrees(worker, audited):
    wait_until(lambda: worker.report()["counts"] == audited["counts"], what=lambda: worker.report()["counts"])
    wait_until(lambda: figures(worker.report()).expected == figures(audited), 30, "the audit's figures")


def test_a_sent_log_gives_its_audit_and_is_never_emitted_and_exports_again(deployment, tmp_path):
    log = story(days=40).astype({Y: float}).assign(stream=lambda log: log.index % 2, ticker="T", executed=True)
    log["stream"] = log["stream"].map({0: "=1+1", 1: "'@home"})
    log.loc[0, Y], log.loc[1, Y], log.loc[2, P], log.loc[3, TIME] = 0.5, None, 78, None
    pandas.concat([log, log[10:12]]).to_parquet(tmp_path / "log.parquet")
    audited = monitor.audit(tmp_path / "log.parquet")
    deployment.create_inputs()
    worker = deployment.start_worker()

    assert "1 bad_outcome" in succeeded(deployment.calmon("send", tmp_path / "log.parquet"))
    assert_worker_agrees(worker, audited)
    deployment.produce(deployment.predictions, [{"run_id": "live", P: 0.5, TIME: "2020-01-01", "stream": "=1+1"}])
    assert [record["run_id"] for record in deployment.read_json(deployment.output, at_least=1)] == ["live"]
    served = {name: filled(row) for name, row in exported_rows(deployment).items() if filled(row)}
    assert served == {"live": {name: deployment.read_json(deployment.output)[0][name] for name in OUTPUT_FIELDS}}

    for name in ("out.csv", "out.jsonl.gz", "out.parquet"):
        succeeded(deployment.calmon("export", tmp_path / name, "--start", "2023-01-01"))
        exported = monitor.audit(tmp_path / name)
        assert figures(exported).expected == figures(audited)
        assert [exported["counts"][name] for name in ("joined", "pending", "rejected")] == [3996, 1, {}]
    assert set(pandas.read_csv(tmp_path / "out.csv")["stream"]) == {"'=1+1", "''@home"}
    one_day = succeeded(deployment.calmon("export", "-", "--start", "2023-01-05", "--end", "2023-01-06"))
    assert len(one_day.splitlines()) == 1 + 100


def test_send_writes_what_the_workers_mapping_reads(deployment, tmp_path):
    config = tmp_path / "calmon.toml"
    config.write_text(
        """probability.scale = "percent"
        outcome = {positive = ["up"], negative = ["down"], annulled = ["void"]}
        [fields]
        id = "set+number"
        question = "@key"
        probability = "result.score"
        stream = "@header.agent"
        outcome = "direction"
        """
    )
    log = story(days=5).assign(set="a", number=range(500), question=lambda log: log.index // 2, stream="s")
    log["result"] = [{"score": round(p * 100, 2)} for p in log.pop(P)]
    outcomes = log[1::2].assign(direction=log[Y].map({0: "down", 1: "up"}))[["question", "direction", RESOLVED]]
    outcomes.loc[1, "direction"] = "void"
    files = tmp_path / "forecasts.jsonl", tmp_path / "outcomes.csv"
    log.drop(columns=[Y, RESOLVED, "run_id"]).to_json(files[0], orient="records", lines=True, date_format="iso")
    outcomes.to_csv(files[1])
    audited = monitor.audit(*files, config=config)
    assert (audited["counts"]["joined"], list(audited["streams"])) == (498, ["s"])

    assert "Created topic" in succeeded(deployment.calmon("send", files[0], "--outcomes", files[1], "--config", config))
    assert_worker_agrees(deployment.start_worker("--config", str(config)), audited)

    succeeded(deployment.calmon("export", tmp_path / "out.csv", "--config", config))
    for settings in ({"config": config}, {}):
        assert figures(monitor.audit(tmp_path / "out.csv", **settings)).expected == figures(audited)
    assert list(pandas.read_csv(tmp_path / "out.csv"))[-3:] == [RESOLVED, *OUTPUT_FIELDS]


def test_each_forecast_gets_what_was_served_for_it(deployment):
    def served(record, probability, version):
        return record | dict(zip(OUTPUT_FIELDS, (probability, version), strict=True))

    deployment.create_inputs(1, 1)
    deployment.produce(deployment.predictions, [prediction("sent")], headers=[(BACKFILL_HEADER, b"")])
    live = [prediction(name) for name in ("sent", "twice", "twice", "gone", "reused", "foreign")]
    deployment.produce(deployment.predictions, [*live, prediction("reused", 0.2)])
    assert f"are empty: topic {deployment.output} does not exist.\n" in export(deployment, "-").stderr
    deployment.create_topic(deployment.output)
    output = [
        b"not JSON",
        served(prediction("sent"), 0.1, 1),
        served(prediction("twice", stream="another"), 0.2, 2),
        served(prediction("twice"), 0.3, 3),
        served(prediction("twice"), 0.4, 4),
        served(prediction("reused", 0.2), 0.5, 5),
        served(prediction("foreign"), "high", {}),
    ]
    deployment.produce(deployment.output, output)

    rows = {name: tuple(row.values()) for name, row in exported_rows(deployment).items()}

    assert rows == dict.fromkeys(("sent", "gone", "reused", "foreign"), (None, None)) | {"twice": (0.3, 3)}
    assert export(deployment, "-").stderr == "Wrote 5 forecasts.\n"
    without = export(deployment, "-", "--no-output")
    assert "--no-output" in without.stderr and "0.3,3" not in without.stdout


def test_an_export_pairs_as_the_join_does(deployment, monkeypatch):
    monkeypatch.setattr(joined, "_PAIRED_AT_ONCE", 2)
    early, middle, late = (f"2024-01-0{day}T00:00:00.000Z" for day in (1, 2, 5))
    forecasts = [
        prediction("first", q="a", executed=False, **{TIME: early}),
        prediction("first", 0.1, q="a", **{TIME: early}),
        prediction("second", q="a", **{TIME: early}),
        prediction("hindsight", q="a", **{TIME: late}),
        prediction("annulled", q="b", executed=False, **{TIME: late}),
        prediction("silent", q="c", **{TIME: early}),
        {"run_id": "waiting", P: 0.5},
    ]
    outcomes = [{"q": "a", Y: y, RESOLVED: middle, "executed": True} for y in (None, 1, 0)]
    deployment.create_inputs(1, 1)
    deployment.produce(deployment.predictions, forecasts)
    deployment.produce(deployment.outcomes, [*outcomes, {"q": "b", Y: "void", RESOLVED: middle}])
    settings = ("fields.question=q", "outcome.annulled=void", "join.horizon=1d", "join.missing_outcome=0")

    export(deployment, path := deployment.folder / "out.jsonl", *(f"--set={setting}" for setting in settings))

    rows = map(json.loads, path.read_bytes().splitlines())
    assert [(row["run_id"], row[Y], row[RESOLVED], row["executed"]) for row in rows] == [
        ("first", "1", middle, True),
        ("second", "1", middle, True),
        ("silent", "0", middle, None),
        ("annulled", "void", late, False),
        ("waiting", None, None, None),
    ]


def test_other_fields_keep_their_values_and_types_in_every_format(deployment, tmp_path):
    deployment.create_inputs(1, 1)
    first = {"amount": 3, "big": 2**70, "count": 2**60, "flag": True, "mixed": 1, "nest": {"a": [1]}, "=note": "=1+1"}
    second = {"amount": 0.5, "mixed": {"a": "é"}, "nest": [], "=note": 'a,"b"\r\nc'}
    odd = b'{"run_id":"c","%s":0.7,"amount":NaN,"=note":"up \\ud83d caf\xe9","deep":%s}'
    records = [prediction("a", **first), prediction("b", **second), odd % (P.encode(), b"[" * 5000 + b"]" * 5000)]
    deployment.produce(deployment.predictions, [*records, prediction("a", amount=9)])
    deployment.produce(deployment.outcomes, [outcome("a", judge="x", amount=7), outcome("a", judge="late")])

    rows = exported_rows(deployment)

    assert filled(rows["a"]) == first | {"big": str(2**70), "mixed": "1", "judge": "x", "outcome_amount": 7}
    assert filled(rows["b"]) == second | {"mixed": '{"a":"é"}'}
    assert (rows["c"]["amount"], rows["c"]["=note"]) == (None, r"up \ud83d caf\xe9")
    for name in ("out.csv", "out.parquet"):
        export(deployment, tmp_path / name)
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = [(row["'=note"], row["nest"]) for row in csv.DictReader(file)]
    assert cells[:2] == [("'=1+1", '{"a":[1]}'), (second["=note"], "[]")]
    frame = pandas.read_parquet(tmp_path / "out.parquet")
    assert (frame["amount"][1], frame["=note"][0], json.loads(frame["nest"][0])) == (0.5, "=1+1", {"a": [1]})


def test_no_other_field_changes_the_audit_of_an_export_or_of_its_sending(deployment, tmp_path):
    config = tmp_path / "calmon.toml"
    config.write_text('[fields]\nprobability = "result.p"\nstream = "agent"\nmodel = "calibrator_version"')
    clashing = {P: 0.01, "Stream": "x", "question": "q", Y: 0, "calibrated_probability": 0.9, "": 1, "a\nb": 'c\r\n"'}
    forecasts = [
        {"run_id": i, "result": {"p": 0.2 + i / 100, "ms": 5}, "agent": "s", TIME: "2024-01-01", "Tag": 1, "tag": 2}
        | clashing
        for i in range(40)
    ]
    forecasts[3] |= {f"wide{i:04}": i for i in range(5000)}
    forecasts[4]["long"] = forecasts[5]["long"] = '"' * 480_000
    outcomes = [outcome(i, i % 2, agent="other", **{RESOLVED: "2024-01-02"}) for i in range(40)]
    outcomes[4]["long"] = "x" * 800_000
    deployment.create_inputs(1, 1)
    deployment.produce(deployment.predictions, forecasts)
    deployment.produce(deployment.outcomes, outcomes)
    plain = pandas.DataFrame({P: [0.2 + i / 100 for i in range(40)], Y: [0, 1] * 20, TIME: "2024-01-01", "stream": "s"})
    audited = monitor.audit(plain)

    rows = exported_rows(deployment, "--config", config)

    renamed = {f"prediction_{name}": value for name, value in clashing.items() if name != "a\nb"}
    more = {"a b": 'c\r\n"', "prediction_result": {"ms": 5}, "Tag": 1, "prediction_tag": 2, "outcome_agent": "other"}
    assert filled(rows["0"]) == renamed | more
    assert list(rows["0"])[:2] == ["calibrated_probability", "served_calibrator_version"]
    assert len(rows["3"]) == len(OUTPUT_FIELDS) + MOST_COLUMNS + len(["other_fields", "outcome_agent", "outcome_long"])
    assert sum(name.startswith("wide") for name in rows["3"] | rows["3"]["other_fields"]) == 5000
    assert rows["4"]["long"] == forecasts[4]["long"]
    for name in ("out.csv", "out.tsv", "out.jsonl", "out.parquet"):
        notices = export(deployment, tmp_path / name, "--config", config).stderr
        assert ("fields of 2 records that are too long" in notices) == name.endswith("sv")
        for settings in ({"config": config}, {}):
            report = monitor.audit(tmp_path / name, **settings)
            assert figures(report).expected == figures(audited) and report["counts"]["joined"] == 40
    with Deployment(deployment.address, tmp_path) as second:
        succeeded(second.calmon("send", tmp_path / "out.csv", "--config", config))
        export(second, tmp_path / "again.csv", "--config", config)
    assert figures(monitor.audit(tmp_path / "again.csv")).expected == figures(audited)


def test_a_bad_file_sends_nothing(deployment, tmp_path):
    deployment.create_inputs()
    (tmp_path / "log.csv").write_text(f"{P},{Y}\n78,1\n55,0\n")
    refused = deployment.calmon("send", tmp_path / "log.csv")
    assert (refused.returncode, "probability.scale" in refused.stderr) == (2, True)
    assert succeeded(deployment.calmon("export", "-")).count("\n") == 1


def test_records_come_in_time_order_with_default_names_and_lasting_ids(tmp_path):
    story(days=3).sample(frac=1, random_state=0).drop(columns="run_id").rename(columns={P: "p"}).to_csv(
        tmp_path / "log"
    )
    settings = load_settings({"fields.probability": "p"})
    records = list(log_records(tmp_path / "log", settings))
    values = [json.loads(value) for _, _, value, _ in records]
    times = [value.get(TIME) or value[RESOLVED] for value in values]
    assert times == sorted(times)
    assert all(value[P] == value["p"] for value in values if TIME in value)
    assert len({value["run_id"] for value in values}) == 300 == len(values) / 2
    assert records == list(log_records(tmp_path / "log", settings))


def test_a_column_with_quotes_in_its_name_is_sent_under_the_default_name(tmp_path):
    story(days=1).rename(columns={P: 'the "score"'}).to_csv(tmp_path / "log")
    records = log_records(tmp_path / "log", load_settings({"fields.probability": 'the "score"'}))
    assert sum(P in json.loads(value) for _, _, value, _ in records) == 100
