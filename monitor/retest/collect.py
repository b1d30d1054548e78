"""Gets an answer for every fixture: several at a time, with retries, and resuming from the journal."""

import hashlib
import json  # the journal's keys hash its exact text, with spaces and \u escapes that orjson cannot write
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool

import tenacity

from monitor.retest.answers import Answer, AnswerReader
from monitor.retest.asking import Asker, NoAnswer, NoAnswerYet, excerpt
from monitor.retest.fixtures import Fixture, Problem
from monitor.retest.journal import Journal

GIVE_UP_AFTER = 10  # fixtures in a row with no answer, or from the start with none usable: the set-up is wrong
MAX_WAIT_SECONDS = 60
_backoff = tenacity.wait_random_exponential(multiplier=0.5, max=MAX_WAIT_SECONDS)


@dataclass
class Collected:
    answers: list[tuple[Fixture, Answer]] = field(default_factory=list)  # those with a probability
    unparsable: list[Problem] = field(default_factory=list)
    failed: list[Problem] = field(default_factory=list)
    resumed: int = 0

    @property
    def asked(self) -> int:
        return len(self.answers) + len(self.unparsable) + len(self.failed)


def collect(
    fixtures: list[Fixture],
    asker: Asker,
    reader: AnswerReader,
    journal: Journal,
    *,
    concurrency: int,
    retries: int,
    show_progress: Callable[[str, int, int, str], None],
) -> Collected:
    collected = Collected()
    waiting = []
    for key, fixture in zip(_keys(fixtures, asker), fixtures, strict=True):
        if key in journal.answers and (answer := reader.read(journal.answers[key])).probability is not None:
            collected.answers.append((fixture, answer))
        else:
            waiting.append((key, fixture))
    collected.resumed = len(collected.answers)

    def tell() -> None:
        mishaps = f"{len(collected.unparsable):,} unparsable, {len(collected.failed):,} failed"
        words = f"Retested {collected.asked:,} of {len(fixtures):,} ({mishaps})"
        show_progress("Retesting", collected.asked, len(fixtures), words)

    tell()
    is_over = threading.Event()
    stop = tenacity.stop_after_attempt(retries + 1) | tenacity.stop_when_event_set(is_over)
    may_help = tenacity.retry_if_exception_type(NoAnswerYet)
    retrying = tenacity.Retrying(retry=may_help, stop=stop, wait=_wait, reraise=True)

    def ask(job: tuple[str, Fixture]) -> tuple[str, Fixture, str | NoAnswer]:
        try:
            return *job, retrying(asker.ask, job[1].input)
        except NoAnswer as failure:
            return *job, failure

    failures_in_a_row = 0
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
                tell()
                if (failures_in_a_row if collected.answers else collected.asked) >= GIVE_UP_AFTER:
                    break
        finally:
            is_over.set()
    collected.answers.sort()
    return collected


def _wait(state: tenacity.RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    asked_for = failure.wait_seconds if isinstance(failure, NoAnswerYet) else 0.0
    return max(_backoff(state), min(asked_for, MAX_WAIT_SECONDS))


def _keys(fixtures: list[Fixture], asker: Asker) -> list[str]:
    """An input that is listed twice is asked twice, since the test takes answers to be independent."""
    seen: Counter[str] = Counter()
    asked_how = json.dumps(asker.identity, sort_keys=True)
    keys = []
    for fixture in fixtures:
        seen[fixture.input] += 1
        keys.append(hashlib.sha256(json.dumps([asked_how, fixture.input, seen[fixture.input]]).encode()).hexdigest())
    return keys
