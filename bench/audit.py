"""`calmon audit --html` beside NannyML's performance report on the same file, and audits of other sizes and forms."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click

from tests.services.support import ROOT, built_once, run_tool

NANNYML = ("nannyml==0.13.1", "statsmodels")  # it imports statsmodels without asking for it
PEER_REPORTS = {
    "ROC AUC alone": ["roc_auc"],
    "six standard metrics": ["roc_auc", "f1", "precision", "recall", "specificity", "accuracy"],
}
LARGEST_SHARE, LARGEST_GROWTH = 1 / 3, 12
NFL = ROOT.parent / "shared" / "data" / "nfl_elo.csv"
ENVIRONMENT = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "NML_DISABLE_USAGE_LOGGING": "1"}
# Both sides run from bytecode, as they would once installed. The first run writes it, and a median of three drops that.
ENVIRONMENT |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(ROOT / "build" / "bytecode")}

# A year of forecasts, each with its own probability, resolved a day later. The last third is overconfident.
LOG = """
SELECT 'run-' || i AS run_id, 'T' || hash(i) % 500 AS ticker, strftime(t, '%Y-%m-%dT%H:%M:%SZ') AS asof_ts,
       p AS predicted_probability, 'model-' || 1 + late::INTEGER AS model_version,
       (random() < CASE WHEN late THEN 1 / (1 + sqrt((1 - p) / p)) ELSE p END)::INTEGER AS outcome_at_horizon,
       strftime(t + INTERVAL 1 DAY, '%Y-%m-%dT%H:%M:%SZ') AS outcome_resolved_ts
FROM (SELECT i, TIMESTAMP '2024-01-01' + to_seconds(i * 365 * 86400 // {rows}) AS t,
             0.02 + 0.96 * random() AS p, 3 * i >= 2 * {rows} AS late FROM range({rows}) AS numbers(i))
"""


class Cost(NamedTuple):
    cpu_seconds: float
    peak_mb: float


def write_log(path: Path, rows: int, order: str = "") -> Path:
    """In a process of its own: a child's peak memory starts from its parent's."""
    script = "import duckdb, sys; duckdb.execute('SET threads = 1; SELECT setseed(0.5);' + sys.argv[1])"
    run_tool(sys.executable, "-c", script, f"COPY ({LOG.format(rows=rows)} {order}) TO '{path}'")
    return path


def measure(command: list, runs: int) -> tuple[Cost, bytes]:
    """The median cost of a whole process, and what it printed."""
    costs = []
    for _ in range(runs):
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=errors)
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            errors.seek(0)
            if status:
                raise click.ClickException(f"{command} failed:\n{errors.read().decode()[-2000:]}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        costs.append((usage.ru_utime + usage.ru_stime, peak_bytes / 1e6))
    return Cost(*map(statistics.median, zip(*costs, strict=True))), printed


def show(name: str, cost: Cost) -> Cost:
    print(f"{name:<48} {cost.cpu_seconds:7.2f} CPU-s {cost.peak_mb:7.0f} MB", flush=True)
    return cost


def audit(name: str, log: Path, folder: Path, pairs: int, runs: int = 1) -> Cost:
    command = [sys.executable, "-m", "monitor", "audit", log, "--json", "--html", folder / "calmon.html"]
    cost, printed = measure(command, runs)
    if (joined := json.loads(printed)["counts"]["joined"]) != pairs:
        raise click.ClickException(f"{name}: {joined} pairs, not {pairs}")
    return show(f"calmon, {name}", cost)


def nannyml_python() -> Path:
    def install(folder: Path) -> None:
        run_tool(sys.executable, "-m", "venv", folder)
        run_tool(folder / "bin" / "pip", "install", "--quiet", *NANNYML)

    return built_once("nannyml", " ".join(NANNYML).encode(), install) / "bin" / "python"


def judge(name: str, value: float, limit: float) -> bool:
    print(f"{name:<60} {value:6.2f}   at most {limit:.2f}: {'met' if value <= limit else 'MISSED'}")
    return value <= limit


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000, show_default=True)
@click.option("--runs", default=3, show_default=True, help="Of each side of the comparison. The other audits run once.")
def main(rows: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        log = write_log(folder / "log.csv", rows)
        ours = audit(f"{rows:,} rows of CSV", log, folder, rows, runs)
        peer = [nannyml_python(), Path(__file__).with_name("audit_nannyml.py"), log, folder / "nannyml.html"]
        theirs = {
            name: show(f"NannyML, {name}", measure([*peer, *metrics], runs)[0])
            for name, metrics in PEER_REPORTS.items()
        }
        large = audit(f"{10 * rows:,} rows of CSV", write_log(log, 10 * rows), folder, 10 * rows)
        audit(f"{rows:,} rows of CSV, shuffled", write_log(log, rows, "ORDER BY hash(i)"), folder, rows)
        for form in ("csv.gz", "jsonl", "parquet"):
            audit(f"{rows:,} rows of {form}", write_log(folder / f"log.{form}", rows), folder, rows)
        audit("1,000 rows over a year", write_log(log, 1000), folder, 1000)
        if NFL.exists():
            audit("a century of NFL games", NFL, folder, 16_494)
    print()
    met = [judge("CPU time at ten times the rows", large.cpu_seconds / ours.cpu_seconds, LARGEST_GROWTH)]
    for name, cost in theirs.items():
        met.append(judge(f"CPU time ÷ NannyML's, {name}", ours.cpu_seconds / cost.cpu_seconds, LARGEST_SHARE))
        met.append(judge(f"Peak memory ÷ NannyML's, {name}", ours.peak_mb / cost.peak_mb, LARGEST_SHARE))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
