"""Apache Kafka that refuses whatever no ACL allows, with SCRAM, OAuth and mutual TLS."""

import shlex
import time
from contextlib import ExitStack

import jwt
import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from flask import Flask, request

from tests.services.kafka import QUICK_JVM, Cluster
from tests.services.support import free_port
from tests.services.web import WebService

PASSWORD = "s3cr3t-of-the-tests"
_SASL = "org.apache.kafka.common.security"
_RESOURCES = {"--topic": "TOPIC", "--group": "GROUP", "--transactional-id": "TRANSACTIONAL_ID"}


class IdentityProvider(WebService):
    """OAuth's client-credentials grant. Any client id is good with PASSWORD, and becomes the token's subject."""

    def __init__(self):
        super().__init__(Flask(__name__))
        self.lifetime_seconds, self.tokens = 3600, []
        key = rsa.generate_private_key(65537, 2048)

        @self.app.get("/keys")
        def keys():
            return {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}]}

        @self.app.post("/token")
        def token():
            if request.authorization.password != PASSWORD:
                return {"error": "invalid_client"}, 401
            now = int(time.time())
            claims = {"sub": request.authorization.username, "aud": "kafka", "iat": now}
            self.tokens.append(jwt.encode(claims | {"exp": now + self.lifetime_seconds}, key, "RS256", {"kid": "1"}))
            return {"access_token": self.tokens[-1], "token_type": "Bearer", "expires_in": self.lifetime_seconds}


class SecuredCluster:
    """`sasl` and `mutual_tls` are its secured addresses. On `open`, the tests themselves are a super user."""

    def __init__(self, folder):
        self.folder, self.authority, self.identity = folder, trustme.CA(), IdentityProvider()
        self.sasl, self.mutual_tls = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.ca = folder / "ca.pem"
        self.authority.cert_pem.write_to_path(self.ca)
        keys_url = f"{self.identity.url}/keys"
        self._cluster = Cluster(jvm=(*QUICK_JVM, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys_url}"))
        self.open, controller_port = self._cluster.address, self._cluster.brokers[0].controller_port
        listeners = f"CLIENT://{self.open},SASL://{self.sasl},MUTUAL://{self.mutual_tls}"
        self._cluster.properties |= {
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller_port}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._key_and_certificate("broker", "127.0.0.1"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]*).*/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{_SASL}.scram.ScramLoginModule required;",
            "listener.name.sasl.oauthbearer.sasl.jaas.config": f"{_SASL}.oauthbearer.OAuthBearerLoginModule required;",
            "listener.name.sasl.oauthbearer.sasl.server.callback.handler.class": (
                f"{_SASL}.oauthbearer.OAuthBearerValidatorCallbackHandler"
            ),
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3_600_000,  # ends a session with its token
            "sasl.oauthbearer.jwks.endpoint.url": keys_url,
            "sasl.oauthbearer.expected.audience": "kafka",
        }

    def __enter__(self):
        with ExitStack() as started:
            started.enter_context(self.identity)
            started.enter_context(self._cluster)
            self.admin = AdminClient({"bootstrap.servers": self.open, "log_level": 2})
            self._started = started.pop_all()
        return self

    def __exit__(self, *_):
        self._started.close()

    def scram(self, user):
        """Make the user, and return a client's properties."""
        credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        made = self.admin.alter_user_scram_credentials(
            [UserScramCredentialUpsertion(user, credential, PASSWORD.encode())]
        )
        made[user].result(60)
        return self._sasl({"mechanism": "SCRAM-SHA-512", "username": user, "password": PASSWORD})

    def oauth(self, user):
        oidc = {"method": "oidc", "client.id": user, "client.secret": PASSWORD}
        oidc["token.endpoint.url"] = f"{self.identity.url}/token"
        return self._sasl({"mechanism": "OAUTHBEARER"} | {f"oauthbearer.{name}": oidc[name] for name in oidc})

    def certificate(self, user):
        file = str(self._key_and_certificate(user, f"{user}.test", PASSWORD))
        files = {"ca.location": str(self.ca), "certificate.location": file, "key.location": file}
        return {"security.protocol": "SSL", "ssl.key.password": PASSWORD} | {f"ssl.{k}": v for k, v in files.items()}

    def grant(self, bindings):
        for answer in self.admin.create_acls(bindings).values():
            answer.result(60)

    def _sasl(self, properties):
        common = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(self.ca)}
        return common | {f"sasl.{name}": value for name, value in properties.items()}

    def _key_and_certificate(self, name, identity, password=None):
        issued = self.authority.issue_cert(identity, common_name=name)
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        lock = serialization.BestAvailableEncryption(password.encode()) if password else serialization.NoEncryption()
        path = self.folder / f"{name}.pem"
        pkcs8 = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
        path.write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
        return path


def options_of(command):
    """The flags of a command for Kafka's tools, each with the words that follow it anywhere in the command."""
    words, options = shlex.split(command), {}
    for flag, word in zip(words, words[1:], strict=False):
        if flag.startswith("--") and not word.startswith("--"):
            options.setdefault(flag, []).append(word)
    return options


def bindings_of(commands, user):
    """What these kafka-acls.sh commands grant, one binding for each operation."""
    bindings = []
    for options in map(options_of, commands):
        (flag,) = options.keys() & _RESOURCES
        pattern = ResourcePatternType[options.get("--resource-pattern-type", ["literal"])[0].upper()]
        for operation in options["--operation"]:
            resource = ResourceType[_RESOURCES[flag]], options[flag][0], pattern
            operation = AclOperation[operation.replace("Configs", "_Configs").upper()]
            bindings.append(AclBinding(*resource, f"User:{user}", "*", operation, AclPermissionType.ALLOW))
    return bindings
