"""Stage 2: forecasts and outcomes into pairs, and pairs into sums."""
