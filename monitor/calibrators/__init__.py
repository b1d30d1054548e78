"""Calibration tables, their fits, the gate and the registry."""
