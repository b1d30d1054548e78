"""Steady load with expiry, to show that memory stays flat."""

import argparse
import time

import numpy as np

from bench.speed.jobs import Calmon
from bench.speed.load import Load
from bench.speed.rig import add_broker_option, broker, running

EXPIRY = ("--set", "join.max_wait=60s", "--set", "join.dedupe=30s")
SAMPLE_SECONDS = 5
TURNS_A_SECOND = 10
PARTS = 5


def soak(job, minutes, rate):
    """Resident bytes, every few seconds. Half of the forecasts never get an outcome."""
    load = Load(job.deployment, per_day=10**8, horizon_days=0)
    job.start()
    job.prepare(load)
    began, samples, count = time.monotonic(), [], rate // TURNS_A_SECOND
    for turn in range(int(minutes * 60 * TURNS_A_SECOND)):
        load.predict(count)
        load.resolve(count // 2)
        load.resolved = load.predicted
        if turn % (SAMPLE_SECONDS * TURNS_A_SECOND) == 0:
            samples.append(job.resident_bytes())
        time.sleep(max(0, began + turn / TURNS_A_SECOND - time.monotonic()))
    load.producer.flush()
    counts = job.workers[0].wait_counts(predictions=load.predicted)["counts"]
    print({name: counts[name] for name in ("predictions", "joined", "pending", "expired", "late")})
    return np.array(samples)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.speed.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=int, default=5000, help="predictions a second")
    add_broker_option(parser)
    options = parser.parse_args()
    with broker(options.brokers) as address, running(address, Calmon, *EXPIRY) as job:
        samples = soak(job, options.minutes, options.rate) / 1e6
    for number, part in enumerate(np.array_split(samples, PARTS), 1):
        print(
            f"until minute {number * options.minutes / PARTS:g}: median {np.median(part):.0f} MB, most {part.max():.0f}"
        )


if __name__ == "__main__":
    main()
