"""Statistics on sums. Pure numpy."""
