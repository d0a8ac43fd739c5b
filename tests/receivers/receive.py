"""An HTTPS server that reads each request with its service's own library.

Usage: receive.py WEBHOOK_SECRET. It prints a JSON line for each thing that it accepts.
"""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from google.protobuf import json_format  # type: ignore[import-untyped, unused-ignore]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from slack_sdk.models.blocks import Block
from standardwebhooks import Webhook


def otlp(body: bytes) -> list[dict[str, Any]]:
    """An unknown field or a wrong type is an error."""

    def plain(attributes: list[Any]) -> dict[str, Any]:
        return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}

    return [
        {
            "name": record.event_name,
            "time": record.time_unix_nano,
            "severity": record.severity_number,
            "body": record.body.string_value,
            **plain(logs.resource.attributes),
            **plain(record.attributes),
        }
        for logs in json_format.Parse(body, ExportLogsServiceRequest()).resource_logs
        for scope in logs.scope_logs
        for record in scope.log_records
    ]


def slack(body: bytes) -> list[dict[str, Any]]:
    message = json.loads(body)
    # Writing a block out validates it.
    if [block.to_dict() for block in Block.parse_all(message["blocks"])] != message["blocks"]:
        raise ValueError("Slack's library reads these blocks differently")
    return [message]


class Receiver(BaseHTTPRequestHandler):
    def read(self, body: bytes) -> list[dict[str, Any]]:
        if self.headers["content-type"] != "application/json":
            raise ValueError("it is not JSON")
        if self.path == "/webhook":
            return [Webhook(sys.argv[1]).verify(body, dict(self.headers))]
        return {"/v1/logs": otlp, "/slack": slack}[self.path](body)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            for item in self.read(body):
                print(json.dumps({"path": self.path, "item": item}), flush=True)
            status, reply = 200, b"{}"
        except Exception as error:
            status, reply = 400, str(error).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


def main() -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    server = HTTPServer(("127.0.0.1", 4318), Receiver)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print("listening", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
