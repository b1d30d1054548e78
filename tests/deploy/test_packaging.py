"""Compose, the image and the chart, as far as they can be checked without Docker or a cluster."""

import os
import re
import subprocess
import tomllib

import orjson
import pytest
import yaml

from monitor.cli.main import main
from monitor.settings import DAY_MS, load_settings
from tests.services.monitoring import output_of, program
from tests.services.support import ROOT

CHART = "deploy/helm/calmon"
GUIDE = (ROOT / "docs/deploy.md").read_text()


def parse_command(name, *arguments):
    main.get_command(None, name).make_context(name, list(arguments))


def manifests(name):
    return list(yaml.safe_load_all((ROOT / "deploy/helm" / name).read_text()))


def environment_of(container, namespace="shop"):
    """As the kubelet makes it: $(NAME) stands for a variable that is listed earlier."""
    found = {}
    for variable in container["env"]:
        if "valueFrom" in variable:
            assert variable["valueFrom"] == {"fieldRef": {"fieldPath": "metadata.namespace"}}
        found[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda name: found[name[1]], variable.get("value", namespace))
    return found


def rendered(values, *flags):
    text = output_of("helm", "template", "desk", CHART, "--values", "-", *flags, stdin=yaml.safe_dump(values))
    return {resource["kind"]: resource for resource in yaml.safe_load_all(text)}


@pytest.fixture(scope="module")
def services():
    return orjson.loads(output_of("docker-compose", "config", "--format", "json"))["services"]


def test_compose_pins_images_checks_health_and_stays_on_loopback(services):
    assert services.keys() == {"kafka", "topics", "calmon", "feeder", "prometheus", "alertmanager", "grafana"}
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert "healthcheck" in service or name in {"topics", "feeder"}  # these two end
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all((ROOT / v["source"]).exists() for v in service.get("volumes", []) if v["type"] == "bind")


@pytest.mark.parametrize("name", ["calmon", "feeder"])
def test_compose_runs_commands_that_exist_against_its_own_broker(services, name):
    parse_command(*services[name]["command"])
    brokers = load_settings(environment=services[name]["environment"]).brokers
    assert f"://{brokers}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_compose_gives_grafana_what_its_provisioning_expects(services):
    grafana = services["grafana"]
    text = "".join(path.read_text() for path in ROOT.glob("grafana/provisioning/*/*"))
    assert set(re.findall(r"\$([A-Z_]+)", text)) == {name for name in grafana["environment"] if "CALMON" in name}
    assert re.search(r"path: (\S+)", text)[1] in {volume["target"] for volume in grafana["volumes"]}


def test_the_image_copies_only_what_exists_and_is_let_into_the_build():
    copied = " ".join(
        re.findall(r"^COPY ([^-].*) \S+$", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)
    ).split()
    assert all((ROOT / path).exists() for path in copied)
    assert {f"!{path}" for path in copied} <= set((ROOT / "deploy/Dockerfile.dockerignore").read_text().split())


def test_the_chart_lints_and_by_default_needs_no_operator():
    assert "0 chart(s) failed" in output_of("helm", "lint", "--strict", CHART)
    resources = rendered({})
    assert resources.keys() == {"ConfigMap", "Deployment", "Service", "PodDisruptionBudget"}
    [container] = resources["Deployment"]["spec"]["template"]["spec"]["containers"]
    parse_command(*container["args"])
    assert container["image"] == "calmon:" + tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert [container[f"{probe}Probe"]["httpGet"]["path"] for probe in ("liveness", "readiness")] == [
        "/healthz",
        "/readyz",
    ]


def test_the_charts_settings_reach_calmon_unchanged(tmp_path):
    settings = {
        "no_output": True,
        "fields": {"probability": 'result."<score>"'},
        "join": {"horizon": "5d", "missing_outcome": 0, "sample": 0.5},
        "calibration": {"thresholds": [0.6, 0.7]},
        "kafka": {"message.max.bytes": 10_000_000, "security": {"protocol": "SSL"}, "enable.idempotence": True},
    }
    resources = rendered({"settings": settings})
    (tmp_path / "calmon.toml").write_text(resources["ConfigMap"]["data"]["calmon.toml"])
    loaded = load_settings(config=tmp_path / "calmon.toml")
    assert (loaded.brokers, loaded.no_output, loaded.fields) == ("kafka:9092", True, settings["fields"])
    assert (loaded.join.horizon, loaded.join.missing_outcome, loaded.join.sample) == (5 * DAY_MS, 0, 0.5)
    assert loaded.calibration.thresholds == (0.6, 0.7)
    assert loaded.kafka == {"message.max.bytes": "10000000", "security.protocol": "SSL", "enable.idempotence": "true"}
    assert resources["Deployment"] != rendered({})["Deployment"]  # so new settings replace the pods


def test_the_chart_wires_a_secret_the_scrape_and_the_rules():
    operator = {"enabled": True, "labels": {"release": "monitoring"}}
    resources = rendered({"existingSecret": "kafka", "podMonitor": operator, "prometheusRule": operator})
    pod = resources["Deployment"]["spec"]["template"]
    [container] = pod["spec"]["containers"]
    assert container["envFrom"] == [{"secretRef": {"name": "kafka"}}]
    assert [mount["name"] for mount in container["volumeMounts"]] == [v["name"] for v in pod["spec"]["volumes"]]
    monitor, rules = resources["PodMonitor"], resources["PrometheusRule"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == container["ports"][0]["name"]
    assert monitor["metadata"]["labels"]["release"] == rules["metadata"]["labels"]["release"] == "monitoring"
    assert rules["spec"] == yaml.safe_load((ROOT / "deploy/prometheus/rules.yml").read_text())


def test_the_sidecar_example_has_valid_settings_and_is_scraped():
    deployment, monitor = manifests("sidecar.yaml")
    sidecar = deployment["spec"]["template"]["spec"]["containers"][-1]
    parse_command(*sidecar["args"])
    settings = load_settings(environment=environment_of(sidecar))
    assert settings.rollout == f"shop/{deployment['metadata']['name']}"
    assert (settings.name, settings.join.max_memory) == ("forecaster-calmon", 500_000_000)
    assert monitor["spec"]["podMetricsEndpoints"] == [{"port": sidecar["ports"][0]["name"]}]


def test_the_sidecar_cannot_make_the_model_unready_by_waiting_for_kafka():
    sidecar = manifests("sidecar.yaml")[0]["spec"]["template"]["spec"]["containers"][-1]
    probes = {name: probe["httpGet"]["path"] for name, probe in sidecar.items() if name.endswith("Probe")}
    assert probes == {"livenessProbe": "/healthz"}


def test_the_sidecars_job_has_its_settings_and_a_volume_that_outlasts_it():
    sidecar = manifests("sidecar.yaml")[0]["spec"]["template"]["spec"]["containers"][-1]
    [job], [claim] = manifests("sidecar-job.yaml"), manifests("sidecar-backup-claim.yaml")
    pod = job["spec"]["template"]["spec"]
    [container] = pod["containers"]
    parse_command(*container["args"])
    for field in ("image", "env", "envFrom", "securityContext"):
        assert container[field] == sidecar[field]
    assert {"name": "backup", "mountPath": "/backup"} in container["volumeMounts"]
    assert {"name": "backup", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}} in pod["volumes"]


@pytest.mark.parametrize(("settings", "rollout"), [({"no_output": True}, "shop/desk-calmon"), ({"rollout": "a"}, "a")])
def test_the_charts_rollout_names_its_deployment_unless_it_is_set(settings, rollout):
    deployment = rendered({"settings": settings}, "--namespace", "shop")["Deployment"]
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert environment_of(container)["CALMON_ROLLOUT"] == rollout


@pytest.mark.parametrize("args", re.findall(r"(?:`|job\.args=)\{([a-z][^}]*)\}", GUIDE))
def test_each_job_in_the_guide_runs_without_workers_but_with_their_settings(args):
    values = {
        "existingSecret": "kafka",
        "backup": {"existingClaim": "kept"},
        "extraEnv": [{"name": "CALMON_NAME", "value": "desk"}],
        "extraVolumes": [{"name": "schemas", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "schemas", "mountPath": "/schemas"}],
    }
    resources = rendered(values, "--set", "replicas=0", "--set", f"job.args={{{args}}}")
    assert resources["Deployment"]["spec"]["replicas"] == 0
    pod, workers_pod = (resources[kind]["spec"]["template"] for kind in ("Job", "Deployment"))
    [container], [worker] = pod["spec"]["containers"], workers_pod["spec"]["containers"]
    assert container["args"] == args.split(",")
    parse_command(*container["args"])
    for field in ("image", "env", "envFrom", "securityContext"):
        assert container[field] == worker[field]
    assert container["volumeMounts"] == [*worker["volumeMounts"], {"name": "backup", "mountPath": "/backup"}]
    claim = {"name": "backup", "persistentVolumeClaim": {"claimName": "kept"}}
    assert pod["spec"]["volumes"] == [*workers_pod["spec"]["volumes"], claim]
    assert (resources["Job"]["spec"]["backoffLimit"], pod["spec"]["restartPolicy"]) == (0, "Never")
    assert not resources["Service"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()


def test_the_scheduled_backup_writes_a_file_for_the_day_to_its_volume(tmp_path):
    cron = rendered({"backup": {"existingClaim": "kept", "schedule": "0 3 * * *"}})["CronJob"]["spec"]
    [container] = cron["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert (cron["schedule"], cron["concurrencyPolicy"]) == ("0 3 * * *", "Forbid")
    assert {"name": "backup", "mountPath": "/backup"} in container["volumeMounts"]
    (tmp_path / "calmon").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "calmon").chmod(0o755)
    ran = subprocess.check_output(container["command"], env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, text=True)
    assert re.fullmatch(r"backup /backup/calmon-(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\.backup\n", ran)


def test_a_scheduled_backup_with_nowhere_to_write_is_refused():
    command = [program("helm"), "template", ROOT / CHART, "--set", "backup.schedule=@daily"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert "backup.schedule needs backup.existingClaim" in done.stderr
