"""A chat completions server on loopback, whose replies a test chooses."""

import json  # orjson cannot write -Infinity and NaN, as servers do
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, tokens=None):
    """`tokens` is a list of (chosen token, {candidate: log-probability})."""
    listed = [
        {"token": token, "top_logprobs": [{"token": t, "logprob": lp, "bytes": None} for t, lp in top.items()]}
        for token, top in tokens or ()
    ]
    choice = {"message": {"role": "assistant", "content": content}, "logprobs": tokens and {"content": listed}}
    return 200, {"object": "chat.completion", "choices": [choice]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"path": self.path, "authorization": self.headers["Authorization"], **request})
        reply = self.server.reply(request["messages"][-1]["content"])
        if reply is None:
            return  # hangs up
        status, document, *headers = reply
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in (("Content-Length", len(body)), *headers):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        pass  # a client that timed out has gone


@contextmanager
def chat_server(reply):
    """`reply(last message)` gives (status, JSON body, *headers)."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.reply, server.requests, server.url = reply, [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
