"""Scores, fits, contrasts and models of noise, worked out from sums."""
