"""Values through the decoder and the row builder, with a registry."""

import json
from datetime import UTC, datetime

import numpy as np

from monitor.records.messages import MessageDecoder, Messages
from monitor.records.rows import REASONS, RowBuilder
from monitor.settings import load_settings

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
NOON_MS = int(NOON.timestamp() * 1000)


class Reader:
    def __init__(self, registry, format, side="predictions", **more):
        self.side, settings = side, load_settings({"input.format": format} | registry.settings | more)
        self.decoder, self.builder = MessageDecoder(settings, side), RowBuilder(settings)

    def __call__(self, values, headers=None):
        """The records as JSON, their rows, and their reasons."""
        stamps, headers = np.full(len(values), NOON_MS + 1), headers or [None] * len(values)
        decoded = self.decoder.decode(Messages(values, stamps, lambda: [None] * len(values), lambda: headers))
        if self.side == "outcomes":
            built = self.builder.outcomes(decoded.columns, stamps)
        else:
            built = self.builder.forecasts(decoded.columns, stamps, NOON_MS)
        pairs = list(zip(decoded.objects, decoded.reasons, built.reasons, strict=True))
        records = [None if unread else json.loads(value) for value, unread, _ in pairs]
        return records, built.rows, [REASONS[unread or refused] for _, unread, refused in pairs]
