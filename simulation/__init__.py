"""Seeded streams of forecasts and outcomes, for tests, benchmarks and the demo.

Parts that scenarios are built from:

- `shapes`: which probabilities a forecaster says, and how often
- `shocks`: passing moves of the true probabilities
- `traffic`: how volume moves from day to day
- `delays`: when outcomes are resolved and delivered
- `counts`: seeding, and drawing forecasts and outcomes
- `histories`: summing them as the join would

Scenarios:

- `tuning`: those on which the detector's and the calibrator's constants were chosen
- `paging`, `recalibration`, `causes`, `score_shifts`, `retests`: the families of each benchmark
- `story`: the demo's

Code that runs calmon on a scenario and scores it is in `bench/`.
"""
