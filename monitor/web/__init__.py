"""Metrics, health, the API and the page."""
