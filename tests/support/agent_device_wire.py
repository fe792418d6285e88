"""Sends what the agent-device CLI sends, one request at a time.

session = Session(lab.url, lab.token("agent"))
session.allocate().data["lease"]
session.command("click", "@e1", flags={"serial": "other"}).refusal["message"]
"""

import contextlib
import hashlib
import http.client
import json
import uuid
from urllib.parse import urlsplit

from support.lab import Reply, json_lines

ROUTE = "/v1/agent-device"
BACKENDS = {"android": "android-instance", "ios": "ios-instance"}


class Answer(Reply):
    @property
    def lines(self):
        return json_lines(self.body.decode())

    @property
    def is_stream(self):
        return "ndjson" in self.headers.get("content-type", "")

    @property
    def progress(self):
        return [line["event"]["message"] for line in self.lines if line.get("type") == "progress"]

    @property
    def envelope(self):
        return self.lines[-1]["response"] if self.is_stream else self.json

    @property
    def data(self):
        assert "result" in self.envelope, self
        assert self.envelope["result"]["ok"], self
        return self.envelope["result"]["data"]

    @property
    def refusal(self):
        """`error.data`, which is all that the CLI reads of an error."""
        assert "error" in self.envelope, self
        return self.envelope["error"]["data"]

    @property
    def reason(self):
        return self.refusal.get("details", {}).get("reason")


class Session:
    """One connection of the CLI, which has chosen `id` for its lease."""

    def __init__(self, url, token, platform="android", *, ttl_ms=300_000, lease_id=None):
        self.url, self.token, self.platform, self.ttl_ms = url, token, platform, ttl_ms
        self.id = lease_id or uuid.uuid4().hex
        self.backend = BACKENDS.get(platform, "ios-simulator")
        self.device_key = None
        """As the last allocate or heartbeat gave it. Later calls name it."""
        self.streamed = bytearray()
        """What has come so far of the latest reply."""
        self._unread = None

    def allocate(self, **params):
        asked = {"ttlMs": self.ttl_ms, "backend": self.backend, "platform": self.platform}
        return self._lease_call("allocate", asked | params)

    def heartbeat(self, **params):
        return self._lease_call("heartbeat", {"ttlMs": self.ttl_ms} | params)

    def release(self, **params):
        return self._lease_call("release", params)

    def command(self, name, *positionals, flags=None, meta=None, stream=False, leased=True):
        scope = self._scope() | {"leaseBackend": self.backend, "sessionIsolation": "tenant"}
        if not leased:
            scope |= {"leaseId": None, "deviceKey": None}
        usual_flags = {"tenant": "proxy", "platform": self.platform, "session": "work"}
        usual_meta = {"tenantId": "proxy", "requestId": uuid.uuid4().hex[:16], "cwd": "/project"}
        usual_meta["requestProgress"] = "command" if stream else None
        params = {"session": "work", "command": name, "positionals": positionals}
        params["flags"] = _given(scope | usual_flags | (flags or {}))
        params["meta"] = _given(scope | usual_meta | (meta or {}))
        return self.rpc("agent_device.command", params | {"token": self.token})

    def devices(self, **flags):
        return self.command("devices", flags=flags, leased=False)

    def upload(self, content=b"an app"):
        """Upload in one request, as the CLI does when a preflight fails."""
        headers = {"x-artifact-type": "file", "x-artifact-filename": "app.apk"}
        headers["x-artifact-hash"] = hashlib.sha256(content).hexdigest()
        headers["x-artifact-hash-algorithm"] = "sha256"
        return self.file_call("POST", "/upload", iter([content]), headers)

    def preflight(self, content=b"an app", attempt="first"):
        asked = {"uploadAttemptId": attempt, "sha256": hashlib.sha256(content).hexdigest()}
        asked |= {"fileName": "app.apk", "sizeBytes": len(content), "artifactType": "file"}
        return self.file_call("POST", "/upload/preflight", asked | {"platform": self.platform})

    def put(self, preflight, content=b"an app", headers=None):
        upload = preflight.json["upload"]
        assert upload["url"].startswith(self.url + ROUTE), upload
        path = upload["url"].removeprefix(self.url + ROUTE)
        return self.file_call("PUT", path, iter([content]), upload["headers"] | (headers or {}))

    def finalize(self, preflight):
        return self.file_call("POST", "/upload/finalize", {"uploadId": preflight.json["uploadId"]})

    def download(self, path):
        return self.file_call("GET", path, None, {"x-agent-device-tenant": "proxy"})

    def rpc(self, method, params):
        call = {"jsonrpc": "2.0", "id": "1", "method": method, "params": params}
        return self.http("POST", "/rpc", call)

    def file_call(self, method, path, body=None, headers=None):
        return self.http(method, path, body, {"x-agent-device-lease-id": self.id} | (headers or {}))

    def http(self, method, path, body=None, headers=None):
        """Send a request. A dict body is sent as JSON, and an iterator with chunked encoding."""
        sent = {"authorization": f"Bearer {self.token}", "x-agent-device-token": self.token}
        if isinstance(body, dict):
            body, sent["content-type"] = json.dumps(body), "application/json"
        url = urlsplit(self.url)
        connection = http.client.HTTPConnection(url.netloc, timeout=60)
        self.streamed = received = bytearray()
        with contextlib.ExitStack() as stack:
            (self._unread or stack).callback(connection.close)
            connection.request(method, url.path + ROUTE + path, body, sent | (headers or {}))
            if self._unread:
                return None
            response = connection.getresponse()
            while chunk := response.read1(1 << 18):
                received += chunk
            assert not response.length, "the reply was cut short"
            return Answer(response.status, response.headers, bytes(received))

    @contextlib.contextmanager
    def never_reading(self):
        """In this block, calls return None without reading a reply. They are closed at its end."""
        with contextlib.ExitStack() as self._unread:
            yield
        self._unread = None

    def _scope(self):
        client = {
            "runId": f"proxy-{self.id[:4]}",
            "clientId": self.id[:4],
            "leaseProvider": "proxy",
        }
        return client | {"leaseId": self.id, "deviceKey": self.device_key}

    def _lease_call(self, name, params):
        usual = {"session": "work", "tenantId": "proxy"} | self._scope()
        answer = self.rpc(f"agent_device.lease.{name}", _given(usual | params))
        if lease := answer.json.get("result", {}).get("data", {}).get("lease"):
            self.device_key = lease.get("deviceKey")
        return answer


def _given(fields):
    return {name: value for name, value in fields.items() if value is not None}
