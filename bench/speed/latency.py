"""From a prediction's produce call to its output in the hands of a read_committed reader."""

import threading
import time

import numpy as np

RATE = 1000  # predictions a second
TICK_SECONDS = 0.002
DRAIN_SECONDS = 120


class Probe:
    """Steady traffic for as long as the `with` block lasts. Outputs keep their input's timestamp, which times them."""

    def __init__(self, job, load, outcomes=True):
        self.load, self.reader = load, job.output_reader()
        self.send = load.exchange if outcomes else load.predict
        self.sent_ms, self.received_ms = [], []
        self._first = load.predictions
        self._sending = self._reading = True
        self._sender, self._receiver = threading.Thread(target=self._send), threading.Thread(target=self._read)

    def __enter__(self):
        self._receiver.start()
        self._sender.start()
        return self

    def __exit__(self, failure, *_):
        self._sending = False
        self._sender.join()
        self.load.producer.flush()
        expected, deadline = self.load.predictions - self._first, time.monotonic() + DRAIN_SECONDS
        while not failure and len(self.sent_ms) < expected and time.monotonic() < deadline:
            time.sleep(0.1)
        self._reading = False
        self._receiver.join()
        self.reader.close()
        if not failure and len(self.sent_ms) != expected:
            raise RuntimeError(f"{len(self.sent_ms):,} outputs for {expected:,} predictions")

    def p99_ms(self, since=0.0, until=np.inf):
        """Over the predictions sent between two instants of time.time()."""
        sent, received = np.array(self.sent_ms), np.array(self.received_ms)
        chosen = (sent >= since * 1000) & (sent <= until * 1000)
        return np.percentile((received - sent)[chosen], 99)

    def _send(self):
        start, sent = time.monotonic(), 0
        while self._sending:
            due = int((time.monotonic() - start) * RATE) - sent
            self.send(due)
            sent += due
            time.sleep(TICK_SECONDS)

    def _read(self):
        while self._reading:
            if (message := self.reader.poll(0.1)) is not None:
                self.received_ms.append(time.time() * 1000)
                self.sent_ms.append(message.timestamp()[1])
