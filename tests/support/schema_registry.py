"""A real schema registry, a gate that a test can shut in front of it, and Confluent's writers."""

import contextlib
import hashlib
import io
import json
import tarfile
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import json_format, message_factory

from upperhand.inputs.protoc import compile_schema
from upperhand.local import fetch
from upperhand.local.kafka import JVM_OPTIONS
from upperhand.local.server import HOST, Server

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final"
SHA256, SIZE = "be3a1b4358cf0e4a1b11a8a4dca04ea9c25f575fb70a9fc93d3f2df0f8fbbfd8", 101_222_783
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _install(folder, advance):
    url = fetch.jar_url(APICURIO).removesuffix(".jar") + "-all.tar.gz"
    with urllib.request.urlopen(url, timeout=120) as response:
        content = response.read()
    assert hashlib.sha256(content).hexdigest() == SHA256, f"{url} is not what was pinned"
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(folder, filter="data")


class Apicurio(Server):
    """Apicurio Registry, with its schemas in memory. `url` has Confluent's API."""

    name = "Apicurio Registry"
    ready_line = "Using In Memory"

    def command(self):
        self.url = f"http://{self.address}/apis/ccompat/v6"
        [jar] = fetch._once("apicurio", SHA256, SIZE, _install).glob("*-runner.jar")
        address = f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={self.port}"
        return [fetch.program("java"), *JVM_OPTIONS, *address, "-jar", jar]

    def is_ready(self):
        with contextlib.suppress(OSError), DIRECT.open(f"{self.url}/subjects", timeout=30):
            return True
        return False


@contextlib.contextmanager
def serving(answer, tls=None):
    """An HTTP server on loopback. `answer(request)` gives a status and a body. Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


class Gate:
    """Passes calls on to a registry, unless `instead` is an answer or `is_open` is cleared."""

    def __init__(self, registry_url):
        self._registry_url, self.instead, self.calls = registry_url, None, []
        self.known = {}
        """By path, the answers of another registry than this one."""
        self.is_open = threading.Event()
        self.is_open.set()

    def answer(self, request):
        self.calls.append(request)
        self.is_open.wait(60)
        if self.instead:
            return self.instead
        if known := self.known.get(request.path.partition("?")[0]):
            return 200, known
        try:
            response = DIRECT.open(self._registry_url + request.path)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read()


class Writers:
    """Each method registers a schema, and returns what turns a dictionary into a record's value."""

    def __init__(self, registry_url, topic):
        self.client = SchemaRegistryClient({"url": registry_url})
        self._context = SerializationContext(topic, MessageField.VALUE)

    def avro(self, schema, references=()):
        serializer = AvroSerializer(self.client, Schema(json.dumps(schema), "AVRO", [*references]))
        return lambda event: serializer(event, self._context)

    def protobuf(self, text, name, imports=None):
        """`name` is the message type's, in full."""
        found = compile_schema(text, imports or {}).pool.FindMessageTypeByName(name)
        message_type = message_factory.GetMessageClass(found)
        serializer = ProtobufSerializer(message_type, self.client)

        def write(event):
            message = json_format.ParseDict(event, message_type())
            return serializer(message, self._context)

        return write
