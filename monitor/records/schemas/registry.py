"""Schemas from the registry, as readers. Only its own word that it lacks a schema counts against a record."""

import json
from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeVar
from uuid import UUID

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from monitor.errors import CalmonError, UnavailableError, UsageError
from monitor.records.schemas import Reader
from monitor.redaction import redact
from monitor.settings import Settings

Answer = TypeVar("Answer")

# Left alone, the client would wait for ever on a registry that accepts and never answers.
_DEFAULTS = {"timeout": "5", "max.retries": "1", "retries.wait.ms": "500"}
_NUMBERS = (*_DEFAULTS, "retries.max.wait.ms", "cache.capacity", "cache.latest.ttl.sec")
_SCHEMA_NOT_FOUND = 40403
_REFUSED = (401, 403)
_LONGEST_CAUSE = 300  # a proxy may answer with a whole page
_DESCRIPTOR = "serialized"  # the form of a Protobuf schema that needs no compiler


class SchemaRegistry:
    def __init__(self, settings: Settings) -> None:
        if "url" not in settings.schema_registry:
            raise UsageError(f"input.format={settings.input.format} needs schema_registry.url")
        self._settings = settings
        properties: dict[str, Any] = _DEFAULTS | settings.schema_registry
        try:
            numbers = {name: float(value) for name, value in properties.items() if name in _NUMBERS}
            self._client = SchemaRegistryClient(properties | numbers)
        except (ValueError, TypeError, OSError) as error:
            raise UsageError(f"setting schema_registry.*: {self._cause(error)}") from None

    def __str__(self) -> str:
        return f"the Schema Registry at {redact(self._settings.schema_registry['url'], self._settings)}"

    def check(self) -> None:
        self._ask(self._client.get_subjects)

    @staticmethod
    def id_of(prefix: bytes) -> int | UUID:
        return UUID(bytes=prefix[1:]) if prefix[0] else int.from_bytes(prefix)

    def reader(self, prefix: bytes) -> Reader | None:
        """None where the registry has no such schema. The schema's own type decides how it is read."""
        if (schema := self._ask(lambda: self._schema(self.id_of(prefix)))) is None:
            return None
        if schema.schema_type == "JSON":
            return itemgetter(slice(len(prefix), None))
        imports: dict[str, str] = {}
        self._collect_imports(schema, imports)
        try:
            if schema.schema_type == "PROTOBUF":
                from monitor.records.schemas.protobuf import protobuf_reader

                return protobuf_reader(schema.schema_str or "", imports, len(prefix))
            from monitor.records.schemas.avro import avro_reader

            return avro_reader(
                json.loads(schema.schema_str or ""), list(map(json.loads, imports.values())), len(prefix)
            )
        except Exception as error:  # the records are good, so they must not be rejected
            raise CalmonError(f"cannot use schema {self.id_of(prefix)} of {self}: {self._cause(error)}") from None

    def _schema(self, name: int | UUID) -> Schema | None:
        def fetch(form: str | None) -> Schema:
            self._client.clear_caches()  # type: ignore[no-untyped-call]  # they ignore the form
            if isinstance(name, UUID):
                return self._client.get_schema_by_guid(str(name), form)
            return self._client.get_schema(name, fmt=form)

        if isinstance(name, int) and name >= 2**31:  # ids are Java's int, and such a path would be no endpoint
            return None
        try:
            schema = fetch(None)
        except SchemaRegistryError as error:
            knows_no_guids = isinstance(name, UUID) and error.http_status_code == 404
            if error.error_code == _SCHEMA_NOT_FOUND or knows_no_guids:
                return None
            raise
        return fetch(_DESCRIPTOR) if schema.schema_type == "PROTOBUF" else schema

    def _collect_imports(self, schema: Schema, imports: dict[str, str]) -> None:
        """By name, each after those that it needs itself."""
        for reference in schema.references or ():
            if reference.name not in imports:
                form = _DESCRIPTOR if schema.schema_type == "PROTOBUF" else None
                found = self._ask(self._client.get_version, reference.subject, reference.version, True, form).schema
                self._collect_imports(found, imports)
                imports[str(reference.name)] = found.schema_str or ""

    def _ask(self, question: Callable[..., Answer], *arguments: object) -> Answer:
        try:
            return question(*arguments)
        except Exception as error:  # of HTTP, TLS or OAuth, each from its own library
            if isinstance(error, SchemaRegistryError) and error.http_status_code in _REFUSED:
                mend = "check the credentials in schema_registry.*"
                raise CalmonError(f"{self} refuses calmon: {self._cause(error)}; {mend}") from None
            raise UnavailableError(f"cannot reach {self}: {self._cause(error)}") from None

    def _cause(self, error: Exception) -> str:
        return " ".join(redact(str(error) or type(error).__name__, self._settings).split())[:_LONGEST_CAUSE]
