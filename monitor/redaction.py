"""Taking secrets out of text that calmon did not write itself: libraries' errors, servers' answers, tracebacks."""

import re
from base64 import b64encode
from collections.abc import Iterator
from urllib.parse import quote, unquote

from monitor.settings import Settings

HIDDEN = "***"
_SECRET_NAME = re.compile(r"pass(word|phrase)|secret|key\.pem$|\.config$|user\.info$|token$|[._]key$")
_URL_LOGIN = re.compile(r"(?:^|//|,)([^\s/,:@]*):([^\s/]+?)@(?![^/,]*@)")
_SIGNED_TOKEN = re.compile(r"\beyJ[\w-]+\.[\w-]+\.[\w-]*")  # a JWT begins with {" in base64
_SHORTEST_ANYWHERE = 8  # a shorter secret is hidden only as a whole word, or "a" would riddle every line


def redact(text: str, settings: Settings) -> str:
    text = _SIGNED_TOKEN.sub(HIDDEN, text)
    for secret in sorted(set(filter(str.strip, _secrets(settings))), key=len, reverse=True):
        pattern = r"\s+".join(map(re.escape, secret.split()))  # the text may have been put on one line
        text = re.sub(pattern if len(secret) >= _SHORTEST_ANYWHERE else rf"(?<!\w){pattern}(?!\w)", HIDDEN, text)
    return text


def _secrets(settings: Settings) -> Iterator[str]:
    """Each secret, in the spellings in which it travels."""
    for name, value in (("brokers", settings.brokers), *settings.kafka.items(), *settings.schema_registry.items()):
        if name.endswith("user.info") and ":" in value:
            logins = [value.split(":", 1)]
        elif _SECRET_NAME.search(name):
            logins = [[(settings.kafka | settings.schema_registry).get(name.removesuffix("secret") + "id", ""), value]]
        else:
            logins = [[unquote(user), secret] for user, secret in _URL_LOGIN.findall(value)]
        for user, secret in logins:
            yield from (secret, unquote(secret), quote(secret, safe="", errors="replace"), repr(secret)[1:-1])
            if secret:  # as HTTP's basic scheme sends it
                yield b64encode(f"{user}:{unquote(secret)}".encode(errors="replace")).decode()
