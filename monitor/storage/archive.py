"""A backup file: a ZIP archive of a manifest and one section for each partition of calmon's topics.

A section is its records one after another, each as a 4-byte length and a packed `Copy`. The records inside keep the
format that they were written in.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, ClassVar
from zipfile import BadZipFile, ZipFile

from msgspec import Struct

from monitor.errors import CalmonError, StoredDataError, UsageError
from monitor.storage import wire

_MANIFEST = "manifest"
_LENGTH = struct.Struct("<I")
_LONGEST_COPY_BYTES = 16 * 2**20  # far beyond any record, so that a damaged length asks for no memory


class Copy(Struct, array_like=True):
    stored_as: ClassVar = "Copy"
    offset: int
    key: bytes | None
    value: bytes | None


def write_copy(file: IO[bytes], copy: Copy) -> None:
    data = wire.pack(copy)
    file.write(_LENGTH.pack(len(data)) + data)


def read_copies(file: IO[bytes]) -> Iterator[Copy]:
    while prefix := file.read(_LENGTH.size):
        (length,) = _LENGTH.unpack(prefix)
        yield wire.unpack(file.read(min(length, _LONGEST_COPY_BYTES)), Copy)


def write_archive(path: Path, scratch: Path, manifest: bytes, sections: Iterable[tuple[str, Iterable[Copy]]]) -> None:
    """`path` is replaced only by a complete file. `scratch` is a folder on the same file system."""
    with open(scratch / "archive", "wb") as file:
        with ZipFile(file, "w") as archive:
            archive.writestr(_MANIFEST, manifest)
            for name, copies in sections:
                with archive.open(name, "w", force_zip64=True) as section:
                    for copy in copies:
                        write_copy(section, copy)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


class Archive:
    """Anything wrong with the file is a UsageError that names it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.reading():
            self._zip = ZipFile(path)
            self.manifest = self._zip.read(_MANIFEST)

    def copies(self, section: str) -> Iterator[Copy]:
        with self.reading(), self._zip.open(section) as file:
            yield from read_copies(file)

    def close(self) -> None:
        self._zip.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None
        except (StoredDataError, BadZipFile) as error:
            raise UsageError(f"{self.path} is cut, damaged or not a backup that this release reads: {error}") from None
        except CalmonError:
            raise
        except Exception as error:  # damage to ZIP's own fields raises all kinds
            raise UsageError(f"{self.path} is damaged, or not a backup: {error!r}") from None
