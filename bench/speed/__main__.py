"""calmon beside the same job in Kafka Streams and Quix Streams, and a bare copy loop, on one Apache Kafka broker."""

import argparse
import time
from collections import defaultdict

from rich.console import Console
from rich.table import Table

from bench.speed import alone
from bench.speed.jobs import Calmon, CopyLoop, KafkaStreams, QuixStreams
from bench.speed.measures import Trial
from bench.speed.rig import add_broker_option, broker, running

JOBS = {"calmon": Calmon, "kafka-streams": KafkaStreams, "quix": QuixStreams, "copy": CopyLoop}
STATEFUL = (Calmon, KafkaStreams, QuixStreams)
# In the order they run: (measure, method of Trial, who takes part).
STEPS = (
    ("idle", Trial.idle, STATEFUL),
    ("memory", Trial.memory, STATEFUL),
    ("restore", Trial.restore, STATEFUL),
    ("throughput", Trial.throughput, (*STATEFUL, CopyLoop)),
    ("latency", Trial.latency, STATEFUL),
    ("latency-in-restore", Trial.latency_in_restore, (Calmon,)),
    ("scale", Trial.scale, (Calmon,)),
)
ALONE = {"refit": alone.refit, "limit": alone.limit, "one-at-a-time": alone.one_at_a_time}
MEASURES = [*(name for name, *_ in STEPS), *ALONE]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"{', '.join(MEASURES)} (default: all)")
    parser.add_argument("--only", action="append", choices=JOBS, help="a job to run (default: all)")
    parser.add_argument("--ids", type=int, default=10_000_000, help="ids waiting in calmon; the peers hold fewer")
    parser.add_argument("--events", type=int, default=2_000_000, help="in calmon's timed backlog")
    parser.add_argument("--rounds", type=int, default=1, help="backlogs to time, such as under a profiler")
    add_broker_option(parser)
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"unknown measure {unknown.pop()}; use {', '.join(MEASURES)}")
    return options


def shown(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def measure(address, kind, options):
    chosen = options.measures or MEASURES
    if steps := [step for name, step, who in STEPS if name in chosen and kind in who]:
        with running(address, kind) as job:
            trial = Trial(job, options)
            trial.start()
            for step in steps:
                yield from step(trial)
    for name, step in ALONE.items():
        if name in chosen and kind is Calmon:
            yield from step(address, options)


def main():
    options = parse_arguments()
    kinds = [JOBS[name] for name in options.only or JOBS]
    figures, began = defaultdict(dict), time.monotonic()
    with broker(options.brokers) as address:
        for kind in kinds:
            print(kind.title, flush=True)
            for row, value in measure(address, kind, options):
                figures[row][kind] = value
                print(f"  {row}: {shown(value)}  [{time.monotonic() - began:.0f} s in]", flush=True)
    table = Table("", *(kind.title for kind in kinds))
    for row, values in figures.items():
        table.add_row(row, *(shown(values[kind]) if kind in values else "" for kind in kinds))
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
