"""Requests to a one-broker cluster, written by hand because the Python client cannot make them."""

import re
import socket
import struct
import time

from tests.services.support import ServiceError

_PRODUCE, _LIST_TRANSACTIONS = (0, 3), (66, 0)  # API key and version


def produce_raw(address, topic, value, key=None, headers=(), timestamp=None):
    """One record to partition 0. Header names are bytes."""
    stamp = int(time.time() * 1000) if timestamp is None else timestamp
    pairs = b"".join(_sized(name) + _sized(data) for name, data in headers)
    record = _sized(b"\0\0\0" + _sized(key) + _sized(value) + _varint(len(headers)) + pairs)
    checked = struct.pack(">hiqqqhii", 0, 0, stamp, stamp, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked
    request = struct.pack(">hhiih", -1, -1, 30_000, 1, len(topic)) + topic.encode()
    answer = _ask(address, _PRODUCE, request + struct.pack(">iii", 1, 0, len(batch)) + batch)
    (error,) = struct.unpack_from(">h", answer, 18 + len(topic))
    if error:
        raise ServiceError(f"Kafka refused the record with error {error}")


def transactional_ids(address, prefix):
    """The ids that the broker knows and that start so. Each stands after one byte that holds its length plus one."""
    answer = _ask(address, _LIST_TRANSACTIONS, b"\0\1\1\0")  # no tags and no filters
    starts = (match.start() for match in re.finditer(re.escape(prefix.encode()), answer))
    return {answer[start : start + answer[start - 1] - 1].decode() for start in starts}


def _ask(address, api, body):
    request = struct.pack(">hhih", *api, 1, -1) + body
    host, port = address.rsplit(":", 1)
    with socket.create_connection((host, int(port)), 60) as broker, broker.makefile("rb") as answers:
        broker.sendall(struct.pack(">i", len(request)) + request)
        return answers.read(int.from_bytes(answers.read(4)))


def _sized(data):
    return _varint(-1) if data is None else _varint(len(data)) + data


def _varint(number):
    rest, written = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        written.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*written, rest])


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
