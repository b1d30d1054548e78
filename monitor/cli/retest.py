"""`calmon retest`: environment, provider or prompt?"""

import hashlib
import os
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import orjson

from monitor.cli.options import pairs_option, with_settings
from monitor.cli.printing import json_option, print_json
from monitor.cli.progress import showing_progress
from monitor.errors import CalmonError, UsageError
from monitor.report.wording import plural
from monitor.retest.answers import AnswerReader
from monitor.retest.asking import Asker
from monitor.retest.collect import collect
from monitor.retest.command import Command
from monitor.retest.endpoint import Endpoint
from monitor.retest.fixtures import read_fixtures
from monitor.retest.journal import Journal
from monitor.retest.result import Result, conclude
from monitor.settings import Settings

MEASURES = {"level": "mean confidence", "spread": "spread of confidence", "brier": "Brier score"}


@click.command("retest")
@click.argument("path", metavar="FIXTURES")
@click.option("--command", "program", metavar="CMD", help="Run for each input, which it reads on standard input.")
@click.option("--endpoint", metavar="URL", help="An OpenAI-compatible API, such as http://127.0.0.1:8000/v1.")
@click.option("--model", help="The endpoint's model.")
@click.option("--prompt", type=Path, metavar="FILE", help="Today's system prompt, or a template with {input} in it.")
@click.option("--prompt-hash", metavar="HASH", help="Today's prompt hash.  [default: the SHA-256 of --prompt]")
@click.option("--logprobs", is_flag=True, help="Read candidate tokens' log-probabilities, not a stated confidence.")
@pairs_option("--param", "parameters", "NAME=JSON", "Added to requests: temperature=0.")
@click.option("--api-key-env", default="OPENAI_API_KEY", show_default=True, metavar="NAME", help="Holds the key.")
@click.option("--pattern", metavar="REGEX", help="Finds the confidence in an answer, as its one group.")
@click.option("--input-field", default="input", show_default=True, metavar="NAME", help="The fixtures' input.")
@click.option("--concurrency", type=click.IntRange(1, 64), default=4, show_default=True, help="Inputs at a time.")
@click.option("--retries", type=click.IntRange(0, 20), default=4, show_default=True, help="For each input.")
@click.option("--timeout", type=click.FloatRange(0.01, 86_400), default=120, show_default=True, help="Seconds a try.")
@click.option("--answers", type=Path, metavar="FILE", help="Keep the answers here, and resume from it.")
@json_option
@with_settings()
def command(settings: Settings, path: str, answers: Path | None, as_json: bool, **options: Any) -> None:
    """Tell whether the environment, provider or prompt changed.

    It asks the model again what it was asked before a drift. Each row of FIXTURES has an input, its outcome, and the
    original confidence and prompt hash.
    """
    template = _read_prompt(options["prompt"])
    prompt_now = options["prompt_hash"] or ("" if template is None else hashlib.sha256(template.encode()).hexdigest())
    reader = AnswerReader(settings, options["pattern"])
    with closing(_asker(settings, template, options)) as asker:
        asker.identity = [asker.identity, prompt_now]
        fixtures, rejected = read_fixtures(path, settings, options["input_field"])
        journal = Journal(answers or Path(f"{'stdin' if path == '-' else Path(path).name}.retest.jsonl"))
        finished = False
        try:
            with closing(journal), showing_progress("Retesting") as show:
                pace = {name: options[name] for name in ("concurrency", "retries")}
                collected = collect(fixtures, asker, reader, journal, show_progress=show, **pace)
            result = conclude(fixtures, rejected, collected, prompt_now, whole_prompts=bool(options["endpoint"]))
            finished = not result.failed.count and not result.not_asked
        except KeyboardInterrupt:
            raise CalmonError("interrupted; run the same command again to resume") from None
        finally:
            # Left behind, the answers of a finished run would stand in for the model's at the next.
            if not answers and (finished or not journal.answers):
                journal.path.unlink(missing_ok=True)
    if as_json:
        print_json(result)
    else:
        click.echo(_as_text(result))
    if not finished:
        missing = plural(result.failed.count + result.not_asked, "fixture")
        unread = result.unparsable.count > result.failed.count and not result.comparison.n
        advice = "no answer could be read: see --pattern" if unread else "run the same command again to resume"
        raise CalmonError(f"{missing} got no answer; {advice}")


def _read_prompt(path: Path | None) -> str | None:
    try:
        return path.read_bytes().decode() if path else None
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read the prompt {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from None


def _asker(settings: Settings, template: str | None, options: dict[str, Any]) -> Asker:
    if (options["program"] is None) == (options["endpoint"] is None):
        raise UsageError("give either --command or --endpoint")
    if options["program"] is not None:
        if options["model"] or options["parameters"] or options["logprobs"]:
            raise UsageError("--model, --param and --logprobs go with --endpoint; a command prints what it likes")
        return Command(options["program"], options["timeout"])
    if not options["model"]:
        raise UsageError("--endpoint needs --model")
    parameters = {name: _json_value(text) for name, text in options["parameters"].items()}
    tokens = settings.probability.positive_tokens + settings.probability.negative_tokens
    return Endpoint(
        options["endpoint"],
        {"model": options["model"], **parameters},
        template=template,
        candidates=tokens if options["logprobs"] else None,
        api_key=os.environ.get(options["api_key_env"], "").strip(),
        timeout_seconds=options["timeout"],
    )


def _json_value(text: str) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:
        return text


def _as_text(result: Result) -> str:
    comparison = result.comparison
    resumed = f", {result.resumed:,} of them from an earlier run" if result.resumed else ""
    lines = [f"Verdict: {result.verdict.replace('_', ' ')}", result.explanation, ""]
    lines.append(f"{plural(comparison.n, 'answer')} to {plural(result.fixtures, 'fixture')}{resumed}.")
    if comparison.differences:
        lines.append(f"Brier {comparison.original_brier:.4f} originally, {comparison.retest_brier:.4f} now.")
    for name, moved in comparison.differences.items():
        interval = f"{moved.estimate:+z.4f}  (95%: {moved.low:+z.4f} to {moved.high:+z.4f})"
        lines.append(f"  {MEASURES[name]:<22}{interval}{'  changed' if moved.changed else ''}")
    left_out = {"Unparsable answers": result.unparsable, "No answer": result.failed, "Rejected rows": result.rejected}
    for heading, problems in left_out.items():
        if problems.count:
            lines += [f"{heading}: {problems.count:,}", *(f"  row {e.row}: {e.text}" for e in problems.examples)]
    return "\n".join(lines)
