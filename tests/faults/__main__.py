"""The long form of the fault suite."""

import argparse
import shutil
import signal
import tempfile
import time
from pathlib import Path

from tests.faults.suite import Suite
from tests.faults.untransacted import ENTRY
from tests.services.deployment import Deployment
from tests.services.kafka import QUICK_JVM, Cluster

OVERLAP = 0.5  # how often the next fault strikes before the output has recovered from the last


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="go on to the checks after this long")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--nodes", type=int, choices=(1, 3), default=3, help="brokers")
    parser.add_argument("--rate", type=int, default=500, help="predictions a second")
    parser.add_argument("--favour", nargs="+", default=(), metavar="FAULT", help="strike with these more often")
    parser.add_argument("--without-transactions", action="store_true", help="show that the suite can fail")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    folder, began = Path(tempfile.mkdtemp(prefix="calmon-faults-")), time.monotonic()
    print(f"The logs and the brokers' data are in {folder}, and stay there if a check fails.", flush=True)
    entry = {"entry": ENTRY} if options.without_transactions else {}
    with (
        Cluster(options.nodes, jvm=(*QUICK_JVM, "-Xmx2g"), folder=folder) as cluster,
        Deployment(cluster.address, folder, {"log_level": 0}) as deployment,
        Suite(deployment, cluster, options.seed, options.faults, options.rate, **entry) as suite,
    ):
        for number in range(1, options.faults + 1):
            suite.inflict(fault := suite.choose(options.favour))
            recovery = "" if suite.random.random() < OVERLAP else f", output caught up in {suite.recover():.0f} s"
            print(
                f"{time.strftime('%T')} {number}: {fault.__name__}, {len(suite.workers)} workers{recovery}", flush=True
            )
            if time.monotonic() - began > 60 * options.minutes:
                break
        incidents = suite.verify()
    shutil.rmtree(folder)
    print(f"Passed in {(time.monotonic() - began) / 60:.0f} minutes, {number} faults: {dict(suite.done)}")
    print(f"{dict(suite.traffic.expected)}, {incidents} incidents as in the audit")


if __name__ == "__main__":
    main()
