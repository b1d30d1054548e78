"""A log played through the three stages in memory, for an audit."""
