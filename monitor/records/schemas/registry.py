"""Schemas from the registry, as readers."""

from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any, TypeVar, cast
from uuid import UUID

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from monitor.errors import CalmonError, UnavailableError, UsageError
from monitor.records import lenient
from monitor.records.schemas import Reader
from monitor.redaction import redact
from monitor.settings import Settings

Answer = TypeVar("Answer")

# Left alone, the client would wait for ever on a registry that accepts and never answers.
_DEFAULTS = {"timeout": "5", "max.retries": "1", "retries.wait.ms": "500"}
_NUMBERS = (*_DEFAULTS, "retries.max.wait.ms", "cache.capacity", "cache.latest.ttl.sec")
_SCHEMA_NOT_FOUND = 40403
_NOT_FOUND, _FORBIDDEN = 404, 403
_REJECT_IDS = "reject.ids"  # calmon's own, among the client's properties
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
            listed = filter(None, map(str.strip, properties.pop(_REJECT_IDS, "").split(",")))
            self.rejected_ids = {int(name) if name.isdecimal() else UUID(name) for name in listed}
        except ValueError:
            raise UsageError(f"setting schema_registry.{_REJECT_IDS}: give schema ids, with commas between") from None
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

    def has(self, name: int | UUID) -> bool:
        """Whether it serves this schema now."""
        return self._ask(self._schema, name) is not None

    def has_any(self, ids: Iterable[int]) -> bool:
        """The same, for schemas that may be other teams': one that is forbidden does exist."""
        return any(self._ask(self._schema, id_, on_status={_FORBIDDEN: True}) for id_ in ids)

    def subjects(self) -> list[str] | None:
        """None where calmon may not list them."""
        return self._ask(self._client.get_subjects, on_status={_NOT_FOUND: [], _FORBIDDEN: None})

    def latest_id(self, subject: str) -> int | None:
        """None where it has no such subject, or calmon may not read it."""
        self._client.clear_caches()  # type: ignore[no-untyped-call]
        found = self._ask(self._client.get_latest_version, subject, on_status={_NOT_FOUND: None, _FORBIDDEN: None})
        return None if found is None else found.schema_id

    def reader(self, prefix: bytes) -> Reader | None:
        """None where the registry has no such schema. The schema's own type decides how it is read."""
        if (schema := self._ask(self._schema, self.id_of(prefix))) is None:
            return None
        if schema.schema_type == "JSON":
            return itemgetter(slice(len(prefix), None))
        text = schema.schema_str or ""
        imports: dict[str, str] = {}
        self._collect_imports(schema, imports)
        try:
            if schema.schema_type == "PROTOBUF":
                from monitor.records.schemas.protobuf import protobuf_reader

                return protobuf_reader(text, imports, len(prefix))
            from monitor.records.schemas.avro import avro_reader

            # Not orjson, which refuses a schema that has NaN as a float's default.
            *imported, own = (lenient.read_value(part.encode()) for part in (*imports.values(), text))
            return avro_reader(own, imported, len(prefix))
        except Exception as error:  # the records are good, so they must not be rejected
            raise CalmonError(f"cannot use schema {self.id_of(prefix)} of {self}: {self._cause(error)}") from None

    def _schema(self, name: int | UUID) -> Schema | None:
        def fetch(form: str | None) -> Schema:
            self._client.clear_caches()  # type: ignore[no-untyped-call]  # they ignore the form
            if isinstance(name, UUID):
                return self._client.get_schema_by_guid(str(name), form)
            return self._client.get_schema(name, fmt=form)

        try:
            schema = fetch(None)
        except SchemaRegistryError as error:
            knows_no_guids = isinstance(name, UUID) and error.http_status_code == _NOT_FOUND
            if error.error_code == _SCHEMA_NOT_FOUND or knows_no_guids:
                return None
            raise
        return fetch(_DESCRIPTOR) if schema.schema_type == "PROTOBUF" else schema

    def _collect_imports(self, schema: Schema, imports: dict[str, str]) -> None:
        """By name, each after those that it needs itself."""
        for reference in schema.references or ():
            if reference.name not in imports:
                version = self._ask(self._client.get_version, reference.subject, reference.version, True)
                found: Schema | None = version.schema
                if schema.schema_type == "PROTOBUF":  # before 7.8, a registry gives descriptors only by id
                    found = self._ask(self._schema, version.schema_id)
                if found is None:
                    raise UnavailableError(f"{self} lists schema {version.schema_id} and does not serve it")
                self._collect_imports(found, imports)
                imports[str(reference.name)] = found.schema_str or ""

    def _ask(self, question: Callable[..., Answer], *arguments: object, on_status: Mapping[int, Any] = {}) -> Answer:
        """The answer to a question, or the one that an HTTP status stands for."""
        try:
            return question(*arguments)
        except Exception as error:  # of HTTP, TLS or OAuth, each from its own library
            status = error.http_status_code if isinstance(error, SchemaRegistryError) else 0
            if status in on_status:
                return cast(Answer, on_status[status])
            if status in _REFUSED:
                mend = "check the credentials in schema_registry.*"
                raise CalmonError(f"{self} refuses calmon: {self._cause(error)}; {mend}") from None
            raise UnavailableError(f"cannot reach {self}: {self._cause(error)}") from None

    def _cause(self, error: Exception) -> str:
        return " ".join(redact(str(error) or type(error).__name__, self._settings).split())[:_LONGEST_CAUSE]
