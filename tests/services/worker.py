"""`calmon run` as a subprocess. It has its own process group, since a worker is a parent and a child."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.services.support import ROOT, ServiceError, free_port, wait_until

CALMON = (sys.executable, "-m", "monitor")
HTTP = httpx.Client(timeout=60, trust_env=False)


class Worker:
    def __init__(self, arguments, log, *, entry=CALMON, environment=None):
        self.listen = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.listen}"
        self.command = [*entry, "run", "--listen", self.listen, *arguments]
        self.environment = os.environ | {"PYTHONFAULTHANDLER": "1"} | (environment or {})
        self.log = log
        self.process = None

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=ROOT,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        return self

    @property
    def running(self):
        return self.process.poll() is None

    def logs(self):
        return self.log.read_text()

    def get(self, path):
        return HTTP.get(self.url + path)

    def is_ready(self):
        if not self.running:
            raise ServiceError(f"the worker exited with status {self.process.returncode}:\n{self.logs()[-3000:]}")
        try:
            return self.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def wait_ready(self, timeout=90):
        wait_until(self.is_ready, timeout, lambda: f"the worker to be ready:\n{self.logs()[-3000:]}")
        return self

    def report(self):
        return self.get("/api/report").raise_for_status().json()

    def wait_counts(self, timeout=90, **expected):
        """The report, once its counts have these values."""

        def matching():
            report = self.report()
            return report if expected.items() <= report["counts"].items() else None

        return wait_until(matching, timeout, lambda: f"{expected} in {self.report()['counts']}\n{self.logs()[-3000:]}")

    def metric(self, name, **labels):
        """The values of the series with this name and these labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]

    def peak_bytes(self):
        """The most that each process has had resident, added up: never less than a container would count."""
        parent = psutil.Process(self.process.pid)
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in (parent, *parent.children()))
        return sum(1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses)

    def stop(self, timeout=60):
        """SIGTERM to the parent alone, as a supervisor sends it. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(timeout)

    def kill(self):
        self._signal_all(signal.SIGKILL)
        self.process.wait()

    def abort(self):
        """End it with the stack of every thread in its log."""
        self.wake()
        self._signal_all(signal.SIGABRT)
        self.process.wait()

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def wake(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        if self.process.returncode is None:  # once it is reaped, its id may be another's
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
