"""Seeded streams of forecasts and outcomes, for tests, benchmarks and the demo."""
