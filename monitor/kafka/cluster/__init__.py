"""Clients, topics and offsets, and reading outside any group."""
