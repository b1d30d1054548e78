"""As much of a Schema Registry as Confluent's serializers and calmon use."""

import uuid
from contextlib import contextmanager

from confluent_kafka.schema_registry import SchemaRegistryClient
from flask import Flask, request

from tests.services.web import WebService

LOGIN = "reader:r3gistry/p@ssword"


class SchemaRegistry(WebService):
    """It wants LOGIN. Set `failure` to an HTTP status for it to answer with that alone.

    Ids in `hidden` are not found, and those in `forbidden` refused. Like a registry before 7.8, it gives Protobuf
    descriptors by id only.
    """

    def __init__(self):
        super().__init__(Flask(__name__))
        self.schemas, self.subjects, self.requests = [], {}, []
        self.failure, self.has_descriptors = None, True
        self.hidden, self.forbidden, self.next_id = set(), set(), 1
        app = self.app

        @app.before_request
        def admit():
            self.requests.append(request.path)
            if self.failure:
                return "<html>no</html>", self.failure
            if (login := request.authorization) and f"{login.username}:{login.password}" == LOGIN:
                return None
            return {"error_code": 401, "message": f"Unauthorized: {request.headers.get('Authorization')}"}, 401

        @app.post("/subjects/<path:subject>/versions")
        @app.post("/subjects/<path:subject>")
        def register(subject):
            body = request.get_json(force=True)
            versions = self.subjects.setdefault(subject, [])
            if not (known := [found for found in versions if found["schema"] == body["schema"]]):
                names = {"id": self.next_id, "guid": str(uuid.uuid4())}
                self.next_id += 1
                known = [body | names | {"subject": subject, "version": len(versions) + 1}]
                versions += known
                self.schemas += known
            return known[0]

        @app.get("/schemas/<any(ids,guids):kind>/<name>")
        def by_name(kind, name):
            found = [schema for schema in self.schemas if str(schema[kind[:-1]]) == name]
            if not found or found[0]["id"] in self.hidden:
                return {"error_code": 40403, "message": "Schema not found"}, 404
            if found[0]["id"] in self.forbidden:
                return {"error_code": 40301, "message": "User is denied operation Read"}, 403
            return self._shown(found[0], self.has_descriptors and request.args.get("format") == "serialized")

        @app.get("/subjects/<path:subject>/versions/<version>")
        def by_version(subject, version):
            if subject not in self.subjects:
                return {"error_code": 40401, "message": "Subject not found"}, 404
            return self._shown(self.subjects[subject][-1 if version == "latest" else int(version) - 1], False)

        app.get("/subjects", endpoint="subjects")(lambda: list(self.subjects))

    @contextmanager
    def holding(self, schemas):
        """For a while it has only these, as when it is behind, restored from a backup, or another registry."""
        before = self.schemas, self.subjects
        subjects = {schema["subject"]: [s for s in schemas if s["subject"] == schema["subject"]] for schema in schemas}
        self.schemas, self.subjects = list(schemas), subjects
        yield
        self.schemas, self.subjects = before

    @property
    def settings(self):
        return {"schema_registry.url": self.url, "schema_registry.basic.auth.user.info": LOGIN}

    def client(self):
        return SchemaRegistryClient({"url": self.url, "basic.auth.user.info": LOGIN})

    def _shown(self, schema, is_descriptor):
        if schema.get("schemaType") == "PROTOBUF" and not is_descriptor:
            return schema | {"schema": 'syntax = "proto3";'}  # a registry's default is the source text
        return schema
