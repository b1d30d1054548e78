import pytest

from monitor.errors import UsageError
from monitor.settings import DAY_MS, SETTING_TYPES, load_settings
from tests.services.support import ROOT


def test_flags_outrank_variables_which_outrank_the_file(tmp_path):
    config = tmp_path / "calmon.toml"
    config.write_text('name = "file"\nbrokers = "file"\n[join]\nmax_wait = "3d"\n[kafka]\nsasl.username = "me"\n')
    environment = {"CALMON_NAME": "env", "CALMON_BROKERS": "env", "CALMON_KAFKA_SASL_PASSWORD": "hunter2"}
    settings = load_settings({"name": "flag"}, environment | {"CALMON_PORT": "tcp://svc:80"}, config)
    assert (settings.name, settings.brokers, settings.join.max_wait) == ("flag", "env", 3 * DAY_MS)
    assert settings.kafka == {"sasl.username": "me", "sasl.password": "hunter2"}
    assert "hunter2" not in repr(settings)


def test_values_are_read_from_text():
    texts = {"join.horizon": "1.5d", "join.missing_outcome": "0", "calibration.thresholds": "0.5, 0.8"}
    settings = load_settings(texts, {"CALMON_JOIN_MAX_MEMORY": "1GiB", "CALMON_NO_OUTPUT": "true"})
    assert (settings.join.horizon, settings.join.missing_outcome) == (1.5 * DAY_MS, 0)
    assert (settings.join.max_memory, settings.no_output, settings.calibration.thresholds) == (2**30, True, (0.5, 0.8))


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("join.max_wait", "90", "setting join.max_wait: '90' is not a positive number with a unit"),
        ("join.sample", "0", "setting join.sample"),
        ("drift.rule", "magic", "use one of .*sequential"),
        ("drift.zz", "2", "did you mean drift.z"),
        ("join.missing_outcome", "0", "needs join.horizon"),
        ("output", "predictions", "must all differ"),
    ],
)
def test_a_wrong_setting_is_named(name, value, complaint):
    with pytest.raises(UsageError, match=complaint):
        load_settings({name: value})


def test_every_setting_is_documented():
    manual = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in SETTING_TYPES if f"`{name}`" not in manual and f"`{name}.*`" not in manual] == []
