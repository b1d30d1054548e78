import subprocess
import sys
from base64 import b64encode

import orjson
import pytest
from click.testing import CliRunner

from monitor.cli.main import main
from monitor.redaction import redact
from monitor.settings import load_settings

SECRET = "c0rrect-h0rse"


@pytest.mark.parametrize(
    "name",
    [
        *("kafka.sasl.password", "kafka.ssl.key.password", "kafka.ssl.keystore.password", "kafka.ssl.key.pem"),
        *("kafka.sasl.oauthbearer.client.secret", "kafka.sasl.oauthbearer.config"),
        *(
            "kafka.sasl.oauthbearer.assertion.private.key.pem",
            "kafka.sasl.oauthbearer.assertion.private.key.passphrase",
        ),
        *("schema_registry.bearer.auth.token", "schema_registry.bearer.auth.client.secret"),
    ],
)
def test_secret_settings_are_hidden(name):
    settings = load_settings({name: SECRET})
    assert redact(f"x{SECRET}y", settings) == "x***y" and SECRET not in repr(settings)


@pytest.mark.parametrize(
    "given",
    [
        {"schema_registry.basic.auth.user.info": "bob:p@ss/w0rd"},
        {"schema_registry.url": "https://one:8081,https://bob:p%40ss%2Fw0rd@two:8081"},
        {"kafka.sasl.oauthbearer.client.id": "bob", "kafka.sasl.oauthbearer.client.secret": "p@ss/w0rd"},
    ],
)
def test_a_login_is_hidden_as_it_travels(given):
    text = f"bob p@ss/w0rd p%40ss%2Fw0rd {b64encode(b'bob:p@ss/w0rd').decode()} eyJhbGc.eyJzdWIi.c2ln-_ one:8081"
    assert redact(text, load_settings(given)) == "bob *** *** *** *** one:8081"


def test_other_words_stay():
    kafka = {"sasl.password": "a", "ssl.key.pem": "AB\nCD\n", "ssl.key.password": "", "ssl.key.location": "/k.pem"}
    assert redact("Kafka: a AB CD /k.pem", load_settings({"kafka": kafka})) == "Kafka: *** *** /k.pem"


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        (["--set", f"kafka.sasl.password:{SECRET}"], ""),
        (["--set", f"kafka.sasl.password {SECRET}=="], ""),
        (["--set", "kafka.sasl.password", SECRET], ""),
        (["--set", f"kafka.sasl.pasword={SECRET}"], ""),
        (["--set", f"sasl.password={SECRET}"], ""),
        (["--set", f"kafka={SECRET}"], ""),
        (["--set", f'kafka.sasl.jaas.config=Login required password="{SECRET}";'], ""),
        (["--set", "kafka.security.protocol=ssl", "--set", f"kafka.ssl.key.pem={SECRET}"], ""),
        (["--set", "input.format=avro", "--set", f"schema_registry.url=ftp://bob:{SECRET}@127.0.0.1"], ""),
        ([], f"[kafka]\nsasl.password = {SECRET}"),
        ([], f'[kafka]\nsasl.password = "{SECRET}'),
        ([], f'[kafka]\nsasl.password = "{SECRET}"\n[join]\nsample = 7'),
    ],
)
def test_a_wrong_setting_is_refused_without_its_secret(arguments, file, tmp_path):
    (tmp_path / "calmon.toml").write_text(file)
    result = CliRunner().invoke(main, ["doctor", "--config", str(tmp_path / "calmon.toml"), *arguments])
    assert result.exit_code and result.output and SECRET not in result.output, result.output


def run(body, **settings):
    script = f"""if True:
        import click, logging, threading, warnings
        from monitor.cli.options import with_settings
        from monitor.logs import configure_logging

        @click.command()
        @with_settings()
        def command(settings):
            secret = settings.kafka["sasl.password"]
            def fail():
                raise RuntimeError(secret)
            {body}
        command()"""
    flags = [f"--set={name}={value}" for name, value in ({"kafka.sasl.password": SECRET} | settings).items()]
    return subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True).stderr


def test_a_traceback_hides_secrets():
    assert run("fail()").endswith("RuntimeError: ***\n")


def test_all_that_a_worker_writes_is_json_with_no_secret():
    stderr = run(
        "configure_logging(settings); logging.getLogger('monitor.x').info('%s', secret); warnings.warn(secret); "
        "thread = threading.Thread(target=fail); thread.start(); thread.join(); fail()"
    )
    entries = list(map(orjson.loads, stderr.splitlines()))
    assert [entry["level"] for entry in entries] == ["info", "warning", "critical", "critical"]
    assert entries[0]["message"] == "***" and entries[3]["exception"].endswith("RuntimeError: ***")
    assert SECRET not in stderr


def test_a_name_cannot_forge_a_line_of_text():
    stderr = run(r"configure_logging(settings); logging.error('a\nb\x1b[2J' + secret)", **{"log.format": "text"})
    assert stderr.endswith(" ERROR a\\nb\\x1b[2J***\n") and stderr.count("\n") == 1
