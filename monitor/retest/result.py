"""From the paired test and the prompt hashes to environment, provider or prompt."""

from typing import Literal

import numpy as np
from msgspec import Struct

from monitor.retest.answers import Answer
from monitor.retest.collect import Collected
from monitor.retest.fixtures import Fixture, Problem
from monitor.retest.paired import Comparison, compare

Verdict = Literal["environment", "provider", "prompt", "provider_or_prompt", "too_few_fixtures"]
MIN_USABLE_SHARE = 0.8  # with more missing than this, the answers that are left cannot clear the model
MIN_HASH_PREFIX = 7
MAX_EXAMPLES = 5
_CHANGED = "The model answers the same inputs differently"
EXPLANATIONS: dict[Verdict, str] = {
    "environment": "The model answers the old inputs as it did and is as well calibrated on them, so the drift comes "
    "from new inputs or a changed world. Let the calibrator adapt, then run `calmon accept`.",
    "provider": f"{_CHANGED} under the same prompt hash, so what stands behind it has changed. Pin a model version, "
    "or recalibrate and run `calmon accept`.",
    "prompt": f"{_CHANGED}, and the prompt has changed too. Roll the prompt back rather than recalibrate; a retest "
    "with the old prompt rules out the provider.",
    "provider_or_prompt": f"{_CHANGED}, but the prompt hashes are not known. Put them in the fixtures and give "
    "--prompt-hash to tell the provider from the prompt.",
}


class LeftOut(Struct):
    count: int
    examples: list[Problem]


class Result(Struct, kw_only=True):
    verdict: Verdict
    explanation: str
    fixtures: int  # usable rows of the file
    resumed: int  # answers taken from an earlier run
    not_asked: int  # the run gave up before these
    comparison: Comparison
    unparsable: LeftOut
    failed: LeftOut
    rejected: LeftOut  # rows of the file


def conclude(
    fixtures: list[Fixture], rejected: list[Problem], collected: Collected, prompt_now: str, whole_prompts: bool
) -> Result:
    """`whole_prompts`: each input is all that the model is sent, so the prompt is the same unless a hash says not."""
    answers = collected.answers
    comparison = _compare(answers)
    verdict: Verdict = "too_few_fixtures"
    if comparison.finding == "changed":
        verdict = _who_changed(answers, prompt_now, whole_prompts)
    elif comparison.finding == "same" and len(answers) >= MIN_USABLE_SHARE * len(fixtures):
        verdict = "environment"
    return Result(
        verdict=verdict,
        explanation=EXPLANATIONS.get(verdict) or _too_few(comparison, len(fixtures)),
        fixtures=len(fixtures),
        resumed=collected.resumed,
        not_asked=len(fixtures) - collected.asked,
        comparison=comparison,
        unparsable=_left_out(collected.unparsable),
        failed=_left_out(collected.failed),
        rejected=_left_out(rejected),
    )


def _compare(answers: list[tuple[Fixture, Answer]]) -> Comparison:
    rows = [(fixture.probability, answer.probability, fixture.outcome) for fixture, answer in answers]
    return compare(*np.array(rows, np.float64).reshape(-1, 3).T)


def _who_changed(answers: list[tuple[Fixture, Answer]], prompt_now: str, whole_prompts: bool) -> Verdict:
    unedited, edited = [], 0
    for fixture, answer in answers:
        now = prompt_now or answer.prompt
        if _same_hash(fixture.prompt, now) or (whole_prompts and not now):
            unedited.append((fixture, answer))
        elif fixture.prompt and now:
            edited += 1
    if _compare(unedited).finding == "changed":
        return "provider"
    return "prompt" if edited else "provider_or_prompt"


def _same_hash(one: str, other: str) -> bool:
    """Logs often keep only the start of a hash."""
    short, long = sorted((text.casefold().removeprefix("sha256:") for text in (one, other)), key=len)
    is_abridged = len(short) >= MIN_HASH_PREFIX and set(long) <= set("0123456789abcdef") and long.startswith(short)
    return bool(short) and (short == long or is_abridged)


def _too_few(comparison: Comparison, fixtures: int) -> str:
    if comparison.n < MIN_USABLE_SHARE * fixtures:
        return (
            f"Only {comparison.n:,} of {fixtures:,} fixtures gave a usable answer. Mend the failures, or see --pattern "
            "and the probability.* settings; if these answers used to parse, that is a change in itself."
        )
    return (
        f"{comparison.n:,} answers show neither that the model has changed nor that it has not. "
        f"Try about {comparison.fixtures_needed:,} fixtures."
    )


def _left_out(problems: list[Problem]) -> LeftOut:
    return LeftOut(len(problems), sorted(problems)[:MAX_EXAMPLES])
