"""NannyML's performance report on a forecast log, as a page. Runs in NannyML's own environment."""

import sys

import nannyml
import pandas

REFERENCE_SHARE = 0.2
THRESHOLD = 0.5


def main(log: str, page: str, *metrics: str) -> None:
    nannyml.disable_usage_logging()
    frame = pandas.read_csv(log)
    frame["decision"] = (frame["predicted_probability"] >= THRESHOLD).astype(int)
    split = int(len(frame) * REFERENCE_SHARE)
    calculator = nannyml.PerformanceCalculator(
        y_pred_proba="predicted_probability",
        y_pred="decision",
        y_true="outcome_at_horizon",
        timestamp_column_name="asof_ts",
        problem_type="classification_binary",
        metrics=list(metrics),
        chunk_period="W",
    )
    result = calculator.fit(frame[:split]).calculate(frame[split:].reset_index(drop=True))
    result.plot().write_html(page)


if __name__ == "__main__":
    main(*sys.argv[1:])
