import json

import pandas
import pytest

import monitor
from monitor.records.logs.backfill import log_records
from monitor.settings import load_settings
from tests.records.logs.samples import RESOLVED, TIME, P, Y, story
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
    values = [json.loads(record.value) for record in records]
    times = [value.get(TIME) or value[RESOLVED] for value in values]
    assert times == sorted(times)
    assert all(value[P] == value["p"] for value in values if TIME in value)
    assert len({value["run_id"] for value in values}) == 300 == len(values) / 2
    assert records == list(log_records(tmp_path / "log", settings))


def test_a_column_with_quotes_in_its_name_is_sent_under_the_default_name(tmp_path):
    story(days=1).rename(columns={P: 'the "score"'}).to_csv(tmp_path / "log")
    records = log_records(tmp_path / "log", load_settings({"fields.probability": 'the "score"'}))
    assert sum(P in json.loads(record.value) for record in records) == 100
