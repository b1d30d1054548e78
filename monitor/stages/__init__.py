"""Calibrate, join and judge, as plain objects. No Kafka, no HTTP and no wall clock."""
