"""Instants are epoch milliseconds inside calmon, and aware datetimes in what users read."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_datetime(epoch_ms: float) -> datetime:
    return EPOCH + timedelta(milliseconds=int(epoch_ms))


def to_epoch_ms(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(milliseconds=1)
