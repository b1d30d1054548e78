import hashlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import orjson
import psutil
import pytest
from click.testing import CliRunner

from monitor.cli.main import main
from monitor.retest import collect
from tests.retest.chat_server import chat_server, completion

OLD_PROMPT, NEW_PROMPT = "Give a probability.", "Be bold. Give a probability."
OLD_HASH = hashlib.sha256(OLD_PROMPT.encode()).hexdigest()
KEY = "sk-test-0123456789"
COUNT = 60


@pytest.fixture(autouse=True)
def fixtures(tmp_path, monkeypatch):
    """Each input spells the confidence that was first given for it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(collect, "_backoff", lambda _: 0)
    rng = np.random.default_rng(0)
    rows = [
        {"input": f"{p}", "predicted_probability": p, "outcome_at_horizon": int(rng.random() < p)}
        for p in np.linspace(0.5, 0.9, COUNT).round(4).tolist()
    ]
    write([row | {"prompt_sha256": OLD_HASH} for row in rows])
    Path("old.txt").write_text(OLD_PROMPT)
    Path("new.txt").write_text(NEW_PROMPT)
    return rows


def write(rows):
    Path("cases.jsonl").write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in rows))


def as_before(text):
    return completion(f"Confidence: {text}")


def bolder(text):
    return completion(f"{min(float(text) + 0.1, 1):.1%}")


def retest(*arguments, file="cases.jsonl"):
    return CliRunner().invoke(main, ["retest", file, *arguments], catch_exceptions=False)


def ask(server, *arguments, status=0, **options):
    run = retest("--endpoint", server.url, "--model", "m", "--json", *arguments, **options)
    assert run.exit_code == status, run.output
    return orjson.loads(run.stdout)


@pytest.mark.parametrize(
    ("reply", "arguments", "verdict"),
    [
        (as_before, ["--prompt", "old.txt"], "environment"),
        (as_before, ["--prompt", "new.txt"], "environment"),
        (bolder, ["--prompt", "old.txt"], "provider"),
        (bolder, ["--prompt", "new.txt", "--prompt-hash", OLD_HASH[:12].upper()], "provider"),
        (bolder, [], "provider"),
        (bolder, ["--prompt", "new.txt"], "prompt"),
    ],
)
def test_verdicts(reply, arguments, verdict):
    with chat_server(reply) as server:
        result = ask(server, *arguments)
    assert (result["verdict"], result["comparison"]["n"]) == (verdict, COUNT)
    assert not list(Path().glob("*.retest.jsonl"))


def test_a_change_under_the_same_hash_outranks_fixtures_with_an_older_one(fixtures):
    write([row | {"prompt_sha256": digest} for row in fixtures for digest in (OLD_HASH, "older")])
    with chat_server(bolder) as server:
        assert ask(server, "--prompt", "old.txt")["verdict"] == "provider"


def test_too_few_fixtures_says_how_many_to_try(fixtures):
    write(fixtures[:8])
    with chat_server(bolder) as server:
        result = ask(server)
    assert result["verdict"] == "too_few_fixtures"
    assert f"about {result['comparison']['fixtures_needed']} fixtures" in result["explanation"]


def test_the_request_and_the_printed_result():
    with chat_server(bolder) as server:
        run = retest("--endpoint", server.url, "--model", "m", "--prompt", "new.txt", "--param", "temperature=0")
    request = server.requests[0]
    assert (request["path"], request["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (request["model"], request["temperature"]) == ("m", 0)
    assert request["messages"][0] == {"role": "system", "content": NEW_PROMPT}
    assert run.stdout.startswith("Verdict: prompt\n") and "+0.1000" in run.stdout
    assert f"Retested {COUNT} of {COUNT}" in run.stderr


def test_a_template_and_a_conversation_as_input(fixtures):
    turns = [{"role": "system", "content": "s"}, {"role": "user", "content": "0.5"}]
    Path("template.txt").write_text("{a} {input}!")
    with chat_server(lambda _: completion("0.5")) as server:
        write([fixtures[0] | {"input": " x "}])
        ask(server, "--prompt", "template.txt")
        write([fixtures[0] | {"input": turns}])
        ask(server)
    assert [request["messages"] for request in server.requests] == [[{"role": "user", "content": "{a}  x !"}], turns]


def test_log_probabilities_are_read_where_the_answer_is_given():
    def reply(text):
        p = float(text)
        top = {" Yes": math.log(0.6 * p), "yes": math.log(0.3 * p), " No": math.log(0.9 * (1 - p)), "Maybe": -2.4}
        return completion("Answer: Yes", [("Answer", {"Answer": -0.1, "No": -3}), (":", {":": 0}), (" Yes", top)])

    with chat_server(reply) as server:
        result = ask(server, "--logprobs")
    assert server.requests[0]["logprobs"] is True
    assert result["verdict"] == "environment"
    assert result["comparison"]["retest_brier"] == pytest.approx(result["comparison"]["original_brier"])


@pytest.mark.parametrize(("odd", "failed"), [(-math.inf, 0), (math.nan, 1)])
def test_a_log_probability_may_be_minus_infinity_and_not_nan(odd, failed, fixtures):
    write(fixtures[:1])
    with chat_server(lambda _: completion("Yes", [("Yes", {"Yes": -0.2, "No": odd, "confidence": -5})])) as server:
        result = ask(server, "--logprobs", "--retries", "0", status=failed)
    assert (result["comparison"]["n"], result["failed"]["count"]) == (1 - failed, failed)


@pytest.mark.parametrize("body", [[], "text", {"choices": []}, {"choices": [3]}, completion({"an": "object"})[1]])
def test_a_reply_of_another_shape_is_no_answer(body, fixtures):
    write(fixtures[:1])
    with chat_server(lambda _: (200, body)) as server:
        result = ask(server, "--retries", "0", status=1)
    assert "not a chat completion" in result["failed"]["examples"][0]["text"]


def test_a_journal_of_the_first_release_is_resumed(fixtures):
    write([fixtures[0] | {"input": "Vômä"}])
    entry = {
        "key": "2da2074dd26fc7c40d3615cf0058f019560d07f780c8ea5979ebebe921c7dab6",
        "at": time.time(),
        "row": 1,
        "answer": "0.5",
    }
    Path("kept").write_bytes(b'{"calmon_retest":1}\n' + orjson.dumps(entry) + b"\n")
    assert orjson.loads(retest("--command", "cat", "--answers", "kept", "--json").stdout)["resumed"] == 1


def test_passing_failures_are_retried():
    tries = Counter()
    failures = [(429, {}, ("Retry-After", 0)), (503, {}), None, (200, {"not": "a completion"})]

    def flaky(text):
        tries[text] += 1
        return failures[tries[text] - 1] if tries[text] <= len(failures) else as_before(text)

    with chat_server(flaky) as server:
        assert ask(server)["verdict"] == "environment"
    assert set(tries.values()) == {5}


def test_retry_after_is_honoured(fixtures):
    write(fixtures[:1])
    times = []

    def busy_once(text):
        times.append(time.monotonic())
        return as_before(text) if times[1:] else (429, {}, ("Retry-After", 1))

    with chat_server(busy_once) as server:
        ask(server)
    assert times[1] - times[0] >= 1


def test_a_second_run_asks_only_what_failed_and_a_third_asks_all():
    with chat_server(lambda text: (400, {"error": "too long"}) if float(text) > 0.88 else as_before(text)) as server:
        first = ask(server, status=1)
        assert (first["failed"]["count"], len(server.requests)) == (3, COUNT)
        assert "too long" in first["failed"]["examples"][0]["text"]
        journal = Path("cases.jsonl.retest.jsonl")
        assert KEY not in journal.read_text() and journal.stat().st_mode & 0o077 == 0
        journal.write_bytes(journal.read_bytes()[:-9])  # as a crash leaves it
        server.reply = as_before
        assert ask(server)["resumed"] == COUNT - 4
        assert len(server.requests) == COUNT + 4
        server.reply = bolder
        assert ask(server)["verdict"] == "provider"


def test_kept_answers_serve_only_the_same_question_on_the_same_day(monkeypatch):
    with chat_server(as_before) as server:
        ask(server, "--answers", "kept")
        assert ask(server, "--answers", "kept")["resumed"] == COUNT
        assert ask(server, "--answers", "kept", "--prompt", "new.txt")["resumed"] == 0
        monkeypatch.setattr("monitor.retest.journal.MAX_AGE_SECONDS", 0)
        assert ask(server, "--answers", "kept")["resumed"] == 0


def test_another_file_is_never_taken_for_the_answers():
    before = Path("cases.jsonl").read_bytes()
    run = retest("--command", "cat", "--answers", "cases.jsonl")
    assert run.exit_code == 2 and Path("cases.jsonl").read_bytes() == before


def test_ctrl_c_ends_the_run_at_once_and_it_resumes():
    stuck, release = threading.Event(), threading.Event()

    def slow_later(text):
        if float(text) > 0.7:
            stuck.set()
            release.wait(120)
        return as_before(text)

    with chat_server(slow_later) as server:
        arguments = ["retest", "cases.jsonl", "--endpoint", server.url, "--model", "m", "--concurrency", "1"]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        with subprocess.Popen(
            [sys.executable, "-m", "monitor", *arguments],
            stderr=subprocess.PIPE,
            env=environment,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),  # a background job ignores it
        ) as run:
            assert stuck.wait(60)
            time.sleep(0.3)
            run.send_signal(signal.SIGINT)
            assert run.wait(30) == 1 and b"resume" in run.stderr.read()
        release.set()
        assert ask(server)["resumed"] == COUNT // 2


def test_unparsable_answers_are_reported_and_many_of_them_cannot_clear_the_model():
    def refusing(above):
        return lambda text: completion("I cannot say.\x1b[2J") if float(text) > above else as_before(text)

    with chat_server(refusing(0.88)) as server:
        few = ask(server)
        server.reply = refusing(0.75)
        run = retest("--endpoint", server.url, "--model", "m")
    assert (few["verdict"], few["unparsable"]["count"]) == ("environment", 3)
    assert few["unparsable"]["examples"][0]["row"] == COUNT - 2
    assert "too few fixtures" in run.stdout and "I cannot say." in run.stdout and "\x1b" not in run.stdout


@pytest.mark.parametrize("reply", [completion("No idea"), (500, {})])
def test_a_wrong_set_up_stops_early(reply):
    with chat_server(lambda _: time.sleep(0.02) or reply) as server:
        result = ask(server, "--retries", "0", "--concurrency", "1", status=1)
    assert result["not_asked"] == COUNT - 10 and len(server.requests) < COUNT / 2


def test_a_run_of_unreadable_answers_points_to_the_pattern():
    with chat_server(lambda _: completion("No idea")) as server:
        run = retest("--endpoint", server.url, "--model", "m", "--concurrency", "1")
    assert run.exit_code == 1 and "--pattern" in run.stderr.splitlines()[-1]


def test_a_refused_key_is_one_line_without_the_key():
    with chat_server(lambda _: (401, {"error": f"Incorrect API key: {KEY}"})) as server:
        run = retest("--endpoint", server.url, "--model", "m")
    assert run.exit_code == 1 and "401" in run.stderr and "--api-key-env" in run.stderr
    assert KEY not in run.output


def test_a_redirect_is_not_followed():
    with chat_server(as_before) as other, chat_server(lambda _: (307, {}, ("Location", other.url))) as server:
        assert retest("--endpoint", server.url, "--model", "m").exit_code == 1
    assert not other.requests


def test_a_command_reads_its_input_as_data(fixtures):
    write([*fixtures, fixtures[0] | {"input": "$(touch ran); `touch ran` '"}])
    result = orjson.loads(retest("--command", "cat", "--json").stdout)
    assert (result["verdict"], result["unparsable"]["count"]) == ("environment", 1)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("printed", "verdict"),
    [
        ({"confidence": 0.99}, "provider_or_prompt"),
        ({"confidence": 0.99, "prompt_sha256": OLD_HASH}, "provider"),
        ({"confidence": {"Yes": -0.01, "No": -4.6}, "prompt_sha256": "edited"}, "prompt"),
    ],
)
def test_a_command_may_say_which_prompt_it_used(printed, verdict):
    Path("printed").write_bytes(orjson.dumps(printed))
    assert orjson.loads(retest("--command", "cat printed", "--json").stdout)["verdict"] == verdict


def test_a_command_that_fails_or_hangs(fixtures):
    write(fixtures[:1])
    failed = retest("--command", "sh -c 'echo try >> tries; echo out of credit >&2; exit 7'", "--retries", "2")
    assert failed.exit_code == 1 and "status 7: 'out of credit'" in failed.stdout
    assert Path("tries").read_text().split() == ["try"] * 3
    hung = retest("--command", "sh -c 'sleep 60 & echo $! > pid; wait'", "--timeout", "1", "--retries", "0")
    assert "took more than 1 s" in hung.stdout
    pid = int(Path("pid").read_text())
    time.sleep(0.3)
    assert all(p.info["status"] == psutil.STATUS_ZOMBIE for p in psutil.process_iter(["status"]) if p.pid == pid)


def test_a_csv_with_other_names_and_bad_rows():
    rows = [f"{50 + i}%;{50 + i};{'up' if i % 3 else 'no'}" for i in range(40)]
    Path("cases.csv").write_text("\n".join(["Question;Confidence;went", *rows, "q;150;up", "q;50;", ";50;up"]))
    mapping = "--input-field question --field outcome=went --set probability.scale=percent --set outcome.positive=up"
    result = orjson.loads(retest("--command", "cat", "--json", *mapping.split(), file="cases.csv").stdout)
    assert (result["verdict"], result["fixtures"]) == ("environment", 40)
    assert [example["row"] for example in result["rejected"]["examples"]] == [41, 42, 43]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --command or --endpoint"),
        (["--endpoint", "127.0.0.1:1", "--model", "m"], "http or https"),
        (["--endpoint", "http://127.0.0.1:1"], "needs --model"),
        (["--command", "./absent"], "cannot run ./absent"),
        (["--command", "cat", "--prompt", "absent"], "cannot read the prompt"),
        (["--command", "cat", "--pattern", r"\d+"], "one group"),
        (["--command", "cat", "--input-field", "text"], "has no column text; it has input, predicted_probability"),
        (["--command", "cat", "--field", "prompt=hash"], "--field prompt=NAME"),
        (["--command", "cat", "--field", "outcome=input"], "no usable fixture: in row 1"),
    ],
)
def test_bad_usage_names_its_cause(arguments, message):
    run = retest(*arguments)
    assert run.exit_code == 2 and message in run.stderr
    assert not list(Path().glob("*.retest.jsonl"))
