"""Asks by running the user's command once for each input. The input goes to its stdin and never near a shell."""

import os
import shlex
import signal
import subprocess
from contextlib import suppress
from tempfile import TemporaryFile

from monitor.errors import UsageError
from monitor.retest.asking import EXCERPT_LENGTH, MAX_ANSWER_BYTES, NoAnswer, NoAnswerYet, excerpt


class Command:
    def __init__(self, command: str, timeout_seconds: float) -> None:
        try:
            self._arguments = shlex.split(command)
        except ValueError as error:
            raise UsageError(f"--command: {error}") from None
        if not self._arguments:
            raise UsageError("--command is empty")
        self.identity: object = self._arguments
        self._timeout_seconds = timeout_seconds
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False

    def ask(self, text: str) -> str:
        # Files rather than pipes, so that a command which prints without end cannot fill our memory.
        with TemporaryFile() as output, TemporaryFile() as errors:
            status = self._run(text, output.fileno(), errors.fileno())
            if status:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - EXCERPT_LENGTH))
                said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise NoAnswerYet(f"the command exited with status {status}" + (f": {excerpt(said)}" if said else ""))
            if output.seek(0, os.SEEK_END) > MAX_ANSWER_BYTES:
                raise NoAnswer(f"the command printed more than {MAX_ANSWER_BYTES:,} bytes")
            output.seek(0)
            return output.read().decode(errors="replace")

    def _run(self, text: str, output: int, errors: int) -> int:
        try:
            process = subprocess.Popen(
                self._arguments, stdin=subprocess.PIPE, stdout=output, stderr=errors, start_new_session=True
            )
        except OSError as error:
            raise UsageError(f"cannot run {self._arguments[0]}: {error.strerror}") from None
        self._running.add(process)
        with process:
            try:
                if self._closed:
                    _kill(process)
                process.communicate(text.encode(), self._timeout_seconds)
            except subprocess.TimeoutExpired:
                _kill(process)
                raise NoAnswerYet(f"the command took more than {self._timeout_seconds:g} s; see --timeout") from None
            finally:
                self._running.discard(process)
        return process.returncode

    def close(self) -> None:
        self._closed = True
        for process in self._running.copy():
            _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With its children: it leads a process group of its own."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
