"""Failures that a user can act on. Each message is one line that names the cause."""


class CalmonError(Exception):
    exit_status = 1


class UsageError(CalmonError, ValueError):
    """A wrong setting, flag or input file."""

    exit_status = 2


class StoredDataError(CalmonError):
    """An internal record is missing, damaged or from a newer release."""


class UnavailableError(CalmonError):
    """A service does not answer now. A worker waits and tries again."""
