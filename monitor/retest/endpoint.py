"""Asks an OpenAI-compatible chat completions endpoint."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import httpx
import orjson

from monitor.errors import CalmonError, UsageError
from monitor.records.lenient import read_value
from monitor.retest.asking import MAX_ANSWER_BYTES, NoAnswer, NoAnswerYet, excerpt
from monitor.retest.fixtures import json_or_text

PATH = "/chat/completions"
PLACEHOLDER = "{input}"
# The most candidates that OpenAI lists, and room for a few tokens of preamble before the answer's own.
LOG_PROBABILITY_REQUEST = {"logprobs": True, "top_logprobs": 20, "max_tokens": 16}
HINTS = {401: "check the API key and --api-key-env", 403: "check the API key", 404: "check --endpoint and --model"}
PASSING_STATUSES = (408, 409, 425, 429)  # beside those from 500


class Endpoint:
    """`request` holds the model and other parameters. With `candidates`, the answer is their log-probabilities."""

    def __init__(
        self,
        url: str,
        request: Mapping[str, Any],
        *,
        template: str | None,
        candidates: Collection[str] | None,
        api_key: str,
        timeout_seconds: float,
    ) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise UsageError("--endpoint takes an http or https address, such as http://127.0.0.1:8000/v1")
        if not (api_key.isascii() and api_key.isprintable()):
            raise UsageError("the API key has characters that a header cannot carry")
        self._url = base.copy_with(path=base.path.rstrip("/").removesuffix(PATH) + PATH)
        self._request = {**(LOG_PROBABILITY_REQUEST if candidates else {}), **request}
        self._template = template
        self._api_key = api_key
        self._candidates = {token.strip().casefold() for token in candidates or ()}
        self.identity: object = [self._url.netloc.decode(), self._url.path, self._request, template]
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._client = httpx.Client(headers=headers, timeout=timeout_seconds)  # follows no redirect with the key

    def ask(self, text: str) -> str:
        body = self._post({**self._request, "messages": self._messages(text)})
        try:
            choice = read_value(body.encode())["choices"][0]  # lenient, since a log-probability may be -Infinity
            if self._candidates:
                return self._top_candidates(choice)
            return self._hidden((choice["message"].get("content") or "").strip())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise NoAnswerYet(f"the reply is not a chat completion: {excerpt(self._hidden(body))}") from None

    def _top_candidates(self, choice: dict[str, Any]) -> str:
        """As JSON, those listed for the first token that is an answer, or else for the very first."""
        tokens = (choice.get("logprobs") or {}).get("content")
        if tokens is None:
            raise NoAnswer("the endpoint gave no log-probabilities; try without --logprobs")
        answers = [token for token in tokens if token["token"].strip().casefold() in self._candidates] or tokens
        listed = answers[0].get("top_logprobs", []) if answers else []
        if any(math.isnan(candidate["logprob"] or 0) for candidate in listed):
            raise ValueError  # orjson writes null, read as a probability of 0: right for -Infinity, but not for NaN
        return orjson.dumps(listed).decode()

    def _messages(self, text: str) -> list[Any]:
        if self._template and PLACEHOLDER in self._template:
            return [{"role": "user", "content": self._template.replace(PLACEHOLDER, text)}]
        system = [{"role": "system", "content": self._template}] if self._template else []
        given = json_or_text(text)
        if isinstance(given, list) and given and all(isinstance(turn, dict) and "role" in turn for turn in given):
            return system + given
        return [*system, {"role": "user", "content": text}]

    def _post(self, request: Mapping[str, Any]) -> str:
        received = bytearray()
        try:
            with self._client.stream("POST", self._url, json=request) as response:
                for chunk in response.iter_bytes():
                    received += chunk
                    if len(received) > MAX_ANSWER_BYTES:
                        raise NoAnswer(f"the reply is longer than {MAX_ANSWER_BYTES:,} bytes")
        except httpx.HTTPError as error:
            reason = self._hidden(str(error)) or type(error).__name__
            raise NoAnswerYet(f"no reply from {self._url.netloc.decode()}: {reason}") from None
        body, status = received.decode(errors="replace"), response.status_code
        if response.is_success:
            return body
        refusal = f"the endpoint answered {status}: {excerpt(self._hidden(body))}"
        if status in HINTS or response.is_redirect:
            raise CalmonError(f"{refusal}; {HINTS.get(status, 'redirects are not followed, so check --endpoint')}")
        if status not in PASSING_STATUSES and not response.is_server_error:
            raise NoAnswer(refusal)
        wait = response.headers.get("retry-after", "")
        raise NoAnswerYet(refusal, float(wait) if wait.isdecimal() else 0.0)

    def _hidden(self, text: str) -> str:
        """Some servers quote the key that they refuse."""
        return text.replace(self._api_key, "[key]") if self._api_key else text

    def close(self) -> None:
        self._client.close()
