"""Everything but the main path, timed on small inputs and on large ones."""

import argparse
import os
import subprocess
import time
from datetime import date, timedelta

import numpy as np

from bench.speed.jobs import Calmon
from bench.speed.load import CHUNK, Load
from bench.speed.measures import work_off_backlog
from bench.speed.rig import add_broker_option, broker, running
from bench.speed.shapes import SHAPES
from tests.services.support import ROOT
from tests.services.worker import CALMON

DAYS, PAIRS_A_DAY = 365, 5
HALF_A_YEAR_AGO = date.today() - timedelta(DAYS // 2)


def time_command(title, *arguments):
    began = time.monotonic()
    process = subprocess.Popen([*CALMON, *map(str, arguments)], cwd=ROOT, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"calmon {arguments[0]} failed")
    seconds, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    print(f"{title}: {seconds:.2f} s, {cpu:.2f} CPU-s, {usage.ru_maxrss / 1000:.0f} MB", flush=True)


def start_up(address, options):
    time_command("--help", "--help")
    with running(address, Calmon) as job:
        for which in ("first start", "later start"):
            began = time.monotonic()
            job.start()
            job.workers[0].wait_ready()
            print(f"run, {which} until ready: {time.monotonic() - began:.2f} s, {job.cpu_by_process().sum():.2f} CPU-s")
            job.stop()


def write_log(path, load, rows):
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK):
            numbers = np.arange(start, min(start + CHUNK, rows))
            halves = zip(load.prediction_records(numbers)[0], load.outcome_records(numbers)[0], strict=True)
            file.writelines(b"%b,%b\n" % (first[:-1], second.partition(b",")[2]) for first, second in halves)


def audit(address, options):
    """By streams; `bench.audit` goes by rows. A tenth as many as a worker is given, since each costs more here."""
    for streams in (max(1, streams // 10) for streams in options.streams):
        with running(address, Calmon) as job:
            load = Load(job.deployment, per_day=streams * PAIRS_A_DAY, days=DAYS + 10, streams=streams)
            write_log(log := job.deployment.folder / "log.jsonl", load, DAYS * load.per_day)
            time_command(f"audit, a year of {streams:,} streams", "audit", log)


def files(address, options):
    for rows in options.rows:
        with running(address, Calmon) as job:
            deployment, load = job.deployment, Load(job.deployment, per_day=rows // 30 + 1)
            log = deployment.folder / "log.jsonl"
            write_log(log, load, rows)
            time_command(f"send, {rows:,} rows", "send", log, *deployment.flags)
            time_command(f"export, {rows:,} rows", "export", deployment.folder / "log.parquet", *deployment.flags)


def reading(address, options):
    for streams in options.streams:
        with running(address, Calmon) as job:
            load = Load(job.deployment, per_day=streams * PAIRS_A_DAY, days=DAYS, streams=streams, horizon_days=0.01)
            load.exchange((DAYS - 1) * load.per_day)
            load.producer.flush()
            began = time.monotonic()
            job.start()
            title, worker = f"{streams:,} streams with a year of history", job.workers[0]
            job.catch_up(load, interval=1)
            print(f"{title}: first start, {time.monotonic() - began:.0f} s until all is counted and judged", flush=True)
            job.wait_until_quiet()
            cpu, megabytes = job.cpu_by_process().sum(), job.resident_bytes() / 1e6
            print(f"{title}: first start {cpu:.0f} CPU-s, then {megabytes:.0f} MB", flush=True)
            for path in ("/metrics", "/api/report", f"/api/report?start={HALF_A_YEAR_AGO}", "/", "/?stream=stream-1"):
                first, again = (worker.get(path).raise_for_status() for _ in range(2))
                seconds = f"{first.elapsed.total_seconds():.3f} s, then {again.elapsed.total_seconds():.3f} s"
                print(f"{title}, GET {path}: {seconds}, {len(first.content) / 1000:,.0f} kB", flush=True)
            time_command(f"{title}, status", "status", *job.deployment.flags)
            time_command(f"{title}, status --json", "status", "--json", *job.deployment.flags)
            time_command(f"{title}, stream list", "stream", "list", *job.deployment.flags)
            job.stop()
            began = time.monotonic()
            job.start()
            job.workers[0].wait_ready()
            print(f"{title}, later start until ready: {time.monotonic() - began:.1f} s", flush=True)
            manage_state(job, title)


def manage_state(job, title):
    """A backup of the running job, its restore under another name, and a rebuild that keeps everything."""
    deployment = job.deployment
    file = deployment.folder / "state.zip"
    time_command(f"{title}, backup", "backup", file, *deployment.flags)
    print(f"{title}, backup: {file.stat().st_size / 1e6:,.0f} MB on disk", flush=True)
    job.stop()
    time_command(f"{title}, restore", "restore", file, *deployment.flags, "--name", f"{deployment.name}-restored")
    time_command(f"{title}, rebuild", "rebuild", "--yes", *deployment.flags)


def waiting(address, options):
    for ids in options.ids:
        with running(address, Calmon) as job:
            load = Load(job.deployment, per_day=ids)
            job.start()
            job.prepare(load)
            load.predict(ids)
            job.catch_up(load)
            manage_state(job, f"{ids:,} waiting ids")


def shapes(address, options):
    for shape in SHAPES:
        with shape.arguments() as arguments, running(address, Calmon, *arguments) as job:
            load = shape(job.deployment, per_day=options.events)
            job.start()
            job.prepare(load)
            load.barrier()
            job.catch_up(load)
            cpu_per_event, _ = work_off_backlog(job, load, int(options.events * shape.share) // 2)
            megabytes = job.resident_bytes() / 1e6
            print(f"{shape.title}: {1 / cpu_per_event:,.0f} events per CPU-second, {megabytes:.0f} MB", flush=True)


PARTS = {"start-up": start_up, "files": files, "audit": audit, "reading": reading, "waiting": waiting, "shapes": shapes}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.speed.interfaces", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000], help="for send and export")
    parser.add_argument("--streams", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--ids", type=int, nargs="+", default=[1000, 2_000_000], help="waiting, for backup and restore")
    parser.add_argument("--events", type=int, default=1_000_000, help="for each shape of record")
    add_broker_option(parser)
    options = parser.parse_args()
    with broker(options.brokers) as address:
        for name in options.only or PARTS:
            PARTS[name](address, options)


if __name__ == "__main__":
    main()
