"""A client of remote management that holds every exchange to volumes/openapi.json."""

import functools
import http.client
import json
import ssl
from pathlib import Path

from installation import TIMEOUT_SECONDS
from jsonschema import Draft202012Validator

SOURCE = Path(__file__).resolve().parents[3]


def close_object(schema):
    """Replies may gain members, but none that the file does not describe."""
    return {"additionalProperties": False} | schema if schema.get("type") == "object" else schema


DOCUMENT = json.loads((SOURCE / "volumes/openapi.json").read_text(), object_hook=close_object)
OPERATIONS = {path.removeprefix("/v1/"): item["post"] for path, item in DOCUMENT["paths"].items()}


def resolved(node):
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return DOCUMENT["components"][kind][name]


def schema_of(message):
    return resolved(message)["content"]["application/json"]["schema"]


@functools.cache
def validator_of(schema_text):
    return Draft202012Validator(json.loads(schema_text) | {"components": DOCUMENT["components"]})


def violations(message, value):
    validator = validator_of(json.dumps(schema_of(message)))
    return [f"{list(error.absolute_path)}: {error.message}" for error in validator.iter_errors(value)]


class Client:
    """`identity` is the folder of its certificate, or None."""

    def __init__(self, server, identity):
        self.server = server
        self.test = server.test
        self.context = ssl.create_default_context(cafile=server.certificates / "ca.crt")
        if identity:
            self.context.load_cert_chain(identity / "tls.crt", identity / "tls.key")
        self.accepted = {}  # for each operation, the arguments that have worked
        self.statuses = set()

    def exchange(self, operation, body, method="POST", headers=None):
        """The status and the reply."""
        connection = http.client.HTTPSConnection("127.0.0.1", self.server.remote_port,
                                                 timeout=TIMEOUT_SECONDS, context=self.context)
        try:
            connection.request(method, f"/v1/{operation}", body,
                               {"Content-Type": "application/json"} | (headers or {}))
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        self.test.assertEqual(response.getheader("Content-Type"), "application/json")
        self.test.assertNotIn(self.server.folder.name, text, "a client has been told a path")
        reply = json.loads(text)
        if operation in OPERATIONS and method == "POST":
            responses = OPERATIONS[operation]["responses"]
            self.test.assertIn(str(response.status), list(responses), text)
            self.test.assertEqual(violations(responses[str(response.status)], reply), [])
            self.statuses.add(str(response.status))
        return response.status, reply

    def post(self, operation, status, arguments):
        got, reply = self.exchange(operation, json.dumps(arguments))
        self.test.assertEqual(got, status, (arguments, reply))
        return reply

    def ask(self, operation, status=200, **arguments):
        """The result, or "CODE: MESSAGE". A final _ is dropped from each name."""
        arguments = {name.rstrip("_"): value for name, value in arguments.items()}
        self.test.assertEqual(violations(OPERATIONS[operation]["requestBody"], arguments), [])
        reply = self.post(operation, status, arguments)
        if not reply["ok"]:
            return "{code}: {message}".format(**reply["error"])
        self.accepted.setdefault(operation, set()).update(arguments)
        return reply["result"]

    def ask_wrongly(self, operation, arguments):
        """Both the file and the server have to refuse it. Returns the server's message."""
        self.test.assertTrue(violations(OPERATIONS[operation]["requestBody"], arguments), arguments)
        return self.post(operation, 400, arguments)["error"]["message"]
