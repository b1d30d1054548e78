"""Gets an answer for every fixture: several at a time, with retries, and resuming from the journal."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from monitor.retest.answers import Answer, AnswerReader
from monitor.retest.asking import Asker, NoAnswer, excerpt
from monitor.retest.fixtures import Fixture, Problem
from monitor.retest.journal import Journal

GIVE_UP_AFTER = 10  # fixtures in a row with no answer, or from the start with none usable: the set-up is wrong
MAX_WAIT_SECONDS = 60
_backoff = wait_random_exponential(multiplier=0.5, max=MAX_WAIT_SECONDS)


@dataclass
class Collected:
    answers: list[tuple[Fixture, Answer]] = field(default_factory=list)  # those with a probability
    unparsable: list[Problem] = field(default_factory=list)
    failed: list[Problem] = field(default_factory=list)
    resumed: int = 0


def collect(
    fixtures: list[Fixture],
    asker: Asker,
    reader: AnswerReader,
    journal: Journal,
    *,
    concurrency: int,
    retries: int,
    on_progress: Callable[[Collected], None],
) -> Collected:
    collected, waiting = Collected(), []
    for key, fixture in zip(_keys(fixtures, asker), fixtures, strict=True):
        if key in journal.answers and (answer := reader.read(journal.answers[key])).probability is not None:
            collected.answers.append((fixture, answer))
        else:
            waiting.append((key, fixture))
    collected.resumed = len(collected.answers)
    on_progress(collected)
    over, failures_in_a_row = False, 0

    def ask(job: tuple[str, Fixture]) -> tuple[str, Fixture, str | NoAnswer]:
        worth_another_try = retry_if_exception(
            lambda e: isinstance(e, NoAnswer) and e.again_in is not None and not over
        )
        retrying = Retrying(retry=worth_another_try, stop=stop_after_attempt(retries + 1), wait=_wait, reraise=True)
        try:
            return *job, retrying(asker.ask, job[1].input)
        except NoAnswer as failure:
            return *job, failure

    with ThreadPool(concurrency) as pool:  # its threads are daemons, so Ctrl-C need not wait for a slow reply
        try:
            for key, fixture, text in pool.imap_unordered(ask, waiting):
                if isinstance(text, NoAnswer):
                    failures_in_a_row += 1
                    collected.failed.append(Problem(fixture.row, str(text)))
                else:
                    failures_in_a_row = 0
                    journal.add(key, fixture.row, text)
                    if (answer := reader.read(text)).probability is None:
                        collected.unparsable.append(Problem(fixture.row, excerpt(text)))
                    else:
                        collected.answers.append((fixture, answer))
                on_progress(collected)
                unusable = 0 if collected.answers else len(collected.failed) + len(collected.unparsable)
                if max(failures_in_a_row, unusable) >= GIVE_UP_AFTER:
                    break
        finally:
            over = True
    collected.answers.sort()
    return collected


def _wait(state: RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    asked_for = failure.again_in or 0.0 if isinstance(failure, NoAnswer) else 0.0
    return max(_backoff(state), min(asked_for, MAX_WAIT_SECONDS))


def _keys(fixtures: list[Fixture], asker: Asker) -> list[str]:
    """An input that is listed twice is asked twice, since the test takes answers to be independent."""
    seen: Counter[str] = Counter()
    asked_how, keys = json.dumps(asker.identity, sort_keys=True), []
    for fixture in fixtures:
        seen[fixture.input] += 1
        keys.append(hashlib.sha256(json.dumps([asked_how, fixture.input, seen[fixture.input]]).encode()).hexdigest())
    return keys
