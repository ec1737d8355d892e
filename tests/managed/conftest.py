"""A certificate authority, and one broker that listens in every way that managed ones do."""

import contextlib
import ssl
from types import SimpleNamespace

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.managed.issuer import Issuer
from tests.managed.operator import Operator
from tests.managed.redis_deployments import DEPLOYMENTS, PASSWORD
from upperhand import local
from upperhand.local.fetch import program
from upperhand.local.kafka import JVM_OPTIONS


def plain_authority():
    """It has no key usage, like one from `openssl req -x509`."""
    usual = trustme.CA()
    key = serialization.load_pem_private_key(usual.private_key_pem.bytes(), None)
    full = x509.load_pem_x509_certificate(usual.cert_pem.bytes())
    extensions = [e for e in full.extensions if not isinstance(e.value, x509.KeyUsage)]
    times = full.not_valid_before_utc, full.not_valid_after_utc
    builder = x509.CertificateBuilder(
        full.issuer, full.subject, full.public_key(), full.serial_number, *times, extensions
    )
    plain = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return trustme.CA.from_pem(plain, usual.private_key_pem.bytes())


@pytest.fixture(autouse=True)
def strict_tls(monkeypatch):
    """Gives every Python the default checks of 3.13, which refuse a plain authority."""
    usual = ssl.create_default_context

    def strict(*args, **kwargs):
        context = usual(*args, **kwargs)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """PEM files. Each of `server` and `client` holds a key and its certificate."""
    folder = tmp_path_factory.mktemp("pki")
    authority = plain_authority()

    def write(name, *parts):
        (folder / name).write_bytes(b"".join(parts))
        return str(folder / name)

    def key(certificate, encryption):
        private = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
        # Kafka reads only PKCS #8.
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        return private.private_bytes(pem, pkcs8, encryption)

    server, client = authority.issue_cert(local.HOST), authority.issue_cert("client.example")
    plain = serialization.NoEncryption()
    locked = serialization.BestAvailableEncryption(PASSWORD.encode())
    return SimpleNamespace(
        ca=write("ca.pem", authority.cert_pem.bytes()),
        other_ca=write("other-ca.pem", trustme.CA().cert_pem.bytes()),
        server=write("server.pem", key(server, plain), server.cert_chain_pems[0].bytes()),
        certificate=write("client.pem", client.cert_chain_pems[0].bytes()),
        key=write("client.key", key(client, plain)),
        locked_key=write("locked.key", key(client, locked)),
        password=PASSWORD,
    )


@pytest.fixture(scope="package")
def issuer(tmp_path_factory):
    return Issuer(tmp_path_factory.mktemp("issuer"))


@pytest.fixture(scope="package")
def broker(pki, issuer):
    """Any account may do anything, but `limited`, which may do what its ACLs say.

    As Kafka does by default, it creates any topic that a client asks for.
    """
    jaas = "org.apache.kafka.common.security.{}LoginModule required {};".format
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pki.server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pki.ca,
        "ssl.principal.mapping.rules": "RULE:^.*$/app/",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:app",
        "auto.create.topics.enable": "true",
        "log.cleaner.backoff.ms": 200,
    }
    for listener in "sasl", "sasltls":
        accounts = f'user_app="{PASSWORD}" user_limited="{PASSWORD}"'
        key = f"listener.name.{listener}.{{}}.sasl.jaas.config".format
        settings[key("plain")] = jaas("plain.Plain", accounts)
        settings[key("scram-sha-256")] = settings[key("scram-sha-512")] = jaas("scram.Scram", "")
    settings |= issuer.broker_settings("oauth")
    listeners = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_PLAINTEXT", "SASLTLS": "SASL_SSL"}
    scram = [f"--add-scram=SCRAM-SHA-{n}=[name=app,password={PASSWORD}]" for n in (256, 512)]
    listeners["OAUTH"] = "SASL_SSL"
    options = {"format_options": scram, "jvm_options": [*JVM_OPTIONS, issuer.jvm_option]}
    with local.Kafka(settings, listeners=listeners, **options) as server:
        yield server


@pytest.fixture
def operator(broker):
    return Operator(broker.address)


@pytest.fixture
def ways(broker, pki):
    """The [kafka] section for each way in."""

    def section(listener, protocol, **more):
        return {"brokers": [broker.addresses[listener]], "security_protocol": protocol, **more}

    trust = {"ssl_ca_location": pki.ca}
    login = {"sasl_username": "app", "sasl_password": PASSWORD}
    mutual = section("MUTUAL", "SSL", **trust, ssl_certificate_location=pki.certificate)
    locked = {"ssl_key_location": pki.locked_key, "ssl_key_password": PASSWORD}
    return {
        "TLS": section("TLS", "SSL", **trust),
        "client certificate": mutual | {"ssl_key_location": pki.key},
        "client certificate with a password": mutual | locked,
        "SCRAM without TLS": section(
            "SASL", "SASL_PLAINTEXT", **login, sasl_mechanism="SCRAM-SHA-256"
        ),
        **{
            mechanism: section("SASLTLS", "SASL_SSL", **trust, **login, sasl_mechanism=mechanism)
            for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
        },
    }


@pytest.fixture
def managed_redis(pki):
    """Call it with the name of a deployment. Gives the [redis] section, and the servers by role."""
    with contextlib.ExitStack() as running:

        def start(settings, *, tls=False, **options):
            server = local.Redis(settings, **options)
            if tls:
                server.settings |= {"port": 0, "tls-port": server.port, "tls-ca-cert-file": pki.ca}
                server.settings |= {"tls-cert-file": pki.server, "tls-key-file": pki.server}
                server.settings |= {"tls-replication": "yes", "tls-cluster": "yes"}
                server.url = server.url.replace("redis:", "rediss:")
            return running.enter_context(server)

        program("valkey-server")  # It cannot be fetched from within a test's event loop.
        yield lambda deployment: DEPLOYMENTS[deployment](start, pki)
