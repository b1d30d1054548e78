"""The loop that drives a stage, and everything else that talks to Kafka."""
