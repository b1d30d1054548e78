"""The shape of the report. An undefined number is None, and times are aware UTC datetimes."""
