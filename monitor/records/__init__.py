"""Records and log files into columns."""
