"""Runs in river's own environment: reads series and settings on standard input, and prints each alarm's day."""

import json
import math
import sys

from river import drift


def alarms(name, strictness, series):
    if name == "ADWIN":
        # Its bound has a term for values in [0, 1] that stops scaling once delta is as small as a float can be.
        detector, scale = drift.ADWIN(delta=math.exp(-min(strictness, 600)), clock=1), min(1, 600 / strictness)
    else:
        detector, scale = drift.PageHinkley(min_instances=14, delta=0.25, threshold=strictness, mode="both"), 1
    days = []
    for day, value in enumerate(series):
        detector.update(value * scale)
        if detector.drift_detected:
            days.append(day)
    return days


for line in sys.stdin:
    name, strictness, streams = json.loads(line)
    print(json.dumps([alarms(name, strictness, series) for series in streams]), flush=True)
