"""What every way of asking a model has in common."""

from typing import Protocol

MAX_ANSWER_BYTES = 10**7
EXCERPT_LENGTH = 200


class NoAnswer(Exception):
    """One input got no answer, and trying again cannot help."""


class NoAnswerYet(NoAnswer):
    """Another try may get one, after at least `wait_seconds`."""

    def __init__(self, reason: str, wait_seconds: float = 0.0) -> None:
        super().__init__(reason)
        self.wait_seconds = wait_seconds


class Asker(Protocol):
    identity: object  # all that shapes an answer besides the input, as JSON; never a secret

    def ask(self, text: str) -> str:
        """Raises NoAnswer, or a CalmonError where no other input would fare better. Called from several threads."""

    def close(self) -> None: ...


def excerpt(text: str) -> str:
    """Short, on one line, and safe to print."""
    return repr(" ".join(text[: 4 * EXCERPT_LENGTH].split())[:EXCERPT_LENGTH])
