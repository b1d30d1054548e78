"""Calibration tables: how they are learned, tested, registered and served."""
