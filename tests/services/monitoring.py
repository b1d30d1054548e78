"""Prometheus and Alertmanager on loopback with the shipped configuration, and a receiver that keeps what it is sent."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import orjson
import pytest

from tests.services.support import ROOT, TOOLS, ServiceError, free_port, wait_until


def program(*names):
    """The path of a program that fetch-tools.sh gets, under any of its names."""
    folders = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"
    found = [path for name in names if (path := shutil.which(name, path=folders))]
    if not found:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{names[0]} is missing: run tests/services/fetch-tools.sh")
    return found[0]


def output_of(name, *arguments, stdin=None):
    done = subprocess.run([program(name), *arguments], cwd=ROOT, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def edited(path, replacements):
    """A shipped file's text, with this test's addresses in place of its own."""
    text = (ROOT / path).read_text()
    for old, new in replacements.items():
        assert old in text, f"{path} no longer holds {old}"
        text = text.replace(old, new)
    return text


@contextmanager
def receiver():
    """Yields an address and the list of (path, JSON body) that is posted to it."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, orjson.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", posts
        finally:
            server.shutdown()


@contextmanager
def _server(executable, folder, config, *flags):
    address, log = f"127.0.0.1:{free_port()}", folder / "log"
    (folder / "config.yml").write_text(config)
    command = [executable, "--config.file=config.yml", f"--web.listen-address={address}", *flags]
    with (
        log.open("w") as output,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as http,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
    ):

        def is_ready():
            if process.poll() is not None:
                raise ServiceError(f"{executable} exited:\n{log.read_text()}")
            try:
                return http.get("/-/ready").is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(is_ready, what=executable)
            yield http
        finally:
            process.kill()


def alertmanager(folder, replacements):
    """A context whose value is an HTTP client for the server."""
    folder.mkdir()
    config = edited("deploy/alertmanager/alertmanager.yml", replacements)
    flags = ["--storage.path=data", "--cluster.listen-address="]
    return _server(program("alertmanager", "prometheus-alertmanager"), folder, config, *flags)


def prometheus_holding(folder, openmetrics):
    """A Prometheus with its default settings and no target, which holds these samples of the past."""
    (folder / "samples").write_text(openmetrics)
    output_of("promtool", "tsdb", "create-blocks-from", "openmetrics", folder / "samples", folder / "data")
    return _server(program("prometheus"), folder, "", "--storage.tsdb.path=data")


def prometheus(folder, worker_addresses, alertmanager_address, interval="10s"):
    folder.mkdir()
    shutil.copy(ROOT / "deploy/prometheus/rules.yml", folder)
    addresses = {'["calmon:9464"]': orjson.dumps(worker_addresses).decode(), "alertmanager:9093": alertmanager_address}
    config = edited("deploy/prometheus/prometheus.yml", addresses | {"interval: 10s": f"interval: {interval}"})
    return _server(program("prometheus"), folder, config, "--storage.tsdb.path=data")
