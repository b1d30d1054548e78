"""As much of a Schema Registry as Confluent's serializers and calmon use."""

import uuid

from confluent_kafka.schema_registry import SchemaRegistryClient
from flask import Flask, request

from tests.services.web import WebService

LOGIN = "reader:r3gistry/p@ssword"


class SchemaRegistry(WebService):
    """It wants LOGIN. Set `failure` to an HTTP status for it to answer with that alone."""

    def __init__(self):
        super().__init__(Flask(__name__))
        self.schemas, self.subjects, self.requests = [], {}, []
        self.failure, self.has_descriptors = None, True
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
                names = {"id": len(self.schemas) + 1, "guid": str(uuid.uuid4())}
                known = [body | names | {"subject": subject, "version": len(versions) + 1}]
                versions += known
                self.schemas += known
            return known[0]

        @app.get("/schemas/<any(ids,guids):kind>/<name>")
        def by_name(kind, name):
            found = [schema for schema in self.schemas if str(schema[kind[:-1]]) == name]
            return self._shown(found[0]) if found else ({"error_code": 40403, "message": "Schema not found"}, 404)

        @app.get("/subjects/<path:subject>/versions/<int:version>")
        def by_version(subject, version):
            return self._shown(self.subjects[subject][version - 1])

        app.get("/subjects", endpoint="subjects")(lambda: list(self.subjects))

    @property
    def settings(self):
        return {"schema_registry.url": self.url, "schema_registry.basic.auth.user.info": LOGIN}

    def client(self):
        return SchemaRegistryClient({"url": self.url, "basic.auth.user.info": LOGIN})

    def _shown(self, schema):
        is_descriptor = self.has_descriptors and request.args.get("format") == "serialized"
        if schema.get("schemaType") == "PROTOBUF" and not is_descriptor:
            return schema | {"schema": 'syntax = "proto3";'}  # a registry's default is the source text
        return schema
