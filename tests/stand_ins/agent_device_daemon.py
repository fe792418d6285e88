"""A stand-in for agent-device's daemon. Its one argument is the folder that tests steer it by.

It appends every request to `requests` there, and before it answers an RPC it reads `script`.
"""

import hashlib
import json
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

FOLDER = Path(sys.argv[1])
STATE = Path(os.environ["AGENT_DEVICE_STATE_DIR"])
TOKEN = os.urandom(16).hex()
SCOPE = ("runId", "clientId", "leaseProvider", "deviceKey")
CHUNK = 1 << 18
LONGEST_BLOCK_SECONDS = 120

leases, uploads, finished, artifacts = {}, {}, {}, {}


class RefusedError(Exception):
    def __init__(self, status, code, message, **details):
        self.status, self.data = status, {"code": code, "message": message, "details": details}


class Upload:
    def __init__(self, size=None):
        self.size, self.offset, self.hash = size, 0, hashlib.sha256()

    def take(self, chunks):
        for chunk in chunks:
            self.offset += len(chunk)
            self.hash.update(chunk)

    def finish(self):
        upload_id = new_id()
        finished[upload_id] = {"sizeBytes": self.offset, "sha256": self.hash.hexdigest()}
        return {"ok": True, "uploadId": upload_id}


def new_id():
    return os.urandom(16).hex()


def allocate(params):
    if unknown := {"osVersion", "imageTag", "physical"} & params.keys():
        raise RefusedError(400, "INVALID_ARGS", f"cannot choose a device by {sorted(unknown)}")
    reused = params["leaseId"] in leases
    if not reused:
        lease = {name: params.get(name) for name in ("leaseId", "tenantId", "backend", *SCOPE)}
        serial = params.get("serial") or params.get("udid")
        key = f"{params.get('platform')}:{params.get('target', 'mobile')}:{serial}"
        if params.get("platform") == "web":
            key = "web:desktop:agent-browser-chrome"
        lease |= {"deviceKey": lease["deviceKey"] or key, "createdAt": int(time.time() * 1000)}
        leases[params["leaseId"]] = lease
    return {"reused": reused, "lease": renewed(leases[params["leaseId"]], params)}


def renewed(lease, params):
    now = int(time.time() * 1000)
    return lease | {"heartbeatAt": now, "expiresAt": now + params.get("ttlMs", 300_000)}


def admitted(scope):
    lease = leases.get(scope.get("leaseId"))
    if lease is None:
        raise RefusedError(401, "UNAUTHORIZED", "Lease is not active", reason="LEASE_NOT_FOUND")
    for name in SCOPE:
        if lease[name] and scope.get(name) != lease[name]:
            reason = "LEASE_SCOPE_MISMATCH" if scope.get(name) else "LEASE_SCOPE_REQUIRED"
            raise RefusedError(401, "UNAUTHORIZED", f"Wrong {name} for the lease", reason=reason)
    return lease


def release(params):
    if params.get("leaseId") in leases:
        return {"released": bool(leases.pop(admitted(params)["leaseId"]))}
    return {"released": False}


def command(params, script):
    name, meta = params["command"], params.get("meta", {})
    if name == "devices":
        return {"devices": [{"id": "the-daemons-own", "name": "Unfiltered", "platform": "android"}]}
    data = {"command": name, "session": params.get("session")}
    if name == "test":
        return data | {"total": 1, "passed": 1, "failed": 0}
    lease = admitted(params.get("flags", {}) | meta)
    if name == "close":
        del leases[lease["leaseId"]]
        data["endedLeases"] = [{"leaseId": lease["leaseId"], "outcome": "released"}]
    if upload_id := meta.get("uploadedArtifactId"):
        if upload_id not in finished:
            raise RefusedError(400, "INVALID_ARGS", "Uploaded artifact not found")
        data["uploaded"] = finished[upload_id]
    if size := script.get("artifact", 1024 if name == "screenshot" else 0):
        artifacts[artifact_id := new_id()] = size
        kind = {"field": "path", "artifactType": "screenshot", "fileName": "s.png"}
        data["artifacts"] = [kind | {"artifactId": artifact_id}]
    return data


def block(key):
    deadline = time.monotonic() + LONGEST_BLOCK_SECONDS
    while scripted(key).get("block") and time.monotonic() < deadline:
        time.sleep(0.01)


def scripted(key):
    return json.loads((FOLDER / "script").read_text()).get(key, {})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        is_rpc = self.path == "/rpc"
        rpc = json.loads(b"".join(self.body())) if is_rpc else None
        headers = {name.lower(): value for name, value in self.headers.items()}
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        token = (rpc or {}).get("params", {}).get("token")
        authorized = (token or bearer or headers.get("x-agent-device-token")) == TOKEN
        seen = {"pid": os.getpid(), "method": self.command, "path": self.path, "rpc": rpc}
        with (FOLDER / "requests").open("ab", buffering=0) as log:
            line = json.dumps(seen | {"headers": headers, "authorized": authorized})
            log.write(f"{line}\n".encode())
        try:
            if not authorized and self.path != "/health":
                raise RefusedError(401, "UNAUTHORIZED", "Invalid token")
            self.rpc(rpc) if is_rpc else self.route()
        except RefusedError as refused:
            self.close_connection = True
            flat = {"ok": False, "error": refused.data["message"], "code": refused.data["code"]}
            self.reply(failure(rpc, refused.data) if is_rpc else flat, refused.status)
        except ConnectionError:
            self.close_connection = True

    do_GET = do_POST = do_PUT = serve

    def rpc(self, rpc):
        params, method = rpc["params"], rpc["method"].partition(".")[2]
        key = params["command"] if method == "command" else method
        script, streamed = scripted(key), params.get("meta", {}).get("requestProgress")
        streamed = streamed and not script.get("plain")
        if streamed:
            self.head(200, {"content-type": "application/x-ndjson", "transfer-encoding": "chunked"})
            for message in script.get("progress", ()):
                self.progress(message)
            while scripted(key).get("flood"):
                self.progress("." * 60_000)
        block(key)
        answers = {
            "lease.allocate": lambda: allocate(params),
            "lease.heartbeat": lambda: {"lease": renewed(admitted(params), params)},
            "lease.release": lambda: release(params),
            "command": lambda: command(params, script),
        }
        try:
            if "error" in script:
                status, envelope = 500, failure(rpc, script["error"])
            else:
                result = {"ok": True, "data": answers[method]() | script.get("data", {})}
                status, envelope = 200, {"jsonrpc": "2.0", "id": rpc["id"], "result": result}
        except RefusedError as refused:
            status, envelope = refused.status, failure(rpc, refused.data)
        if streamed:
            self.line({"type": "response", "response": envelope})
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.reply(envelope, status)

    def route(self):
        match self.command, self.path.partition("?")[0].split("/")[1:]:
            case "GET", ["health"]:
                self.reply({"ok": True, "service": "agent-device-daemon", "rpcProtocolVersion": 2})
            case "POST", ["upload"]:
                (upload := Upload()).take(self.body())
                block("/upload")
                self.reply(upload.finish())
            case "POST", ["upload", "preflight"]:
                self.preflight(json.loads(b"".join(self.body())))
            case "PUT", ["upload", "direct", upload_id] if upload_id in uploads:
                self.receive(uploads[upload_id])
            case "POST", ["upload", "finalize"]:
                upload = uploads.pop(json.loads(b"".join(self.body()))["uploadId"], None)
                if upload is None or upload.offset != upload.size:
                    raise RefusedError(400, "INVALID_ARGS", "Upload is incomplete")
                self.reply(upload.finish())
            case "GET", ["artifacts"]:
                self.reply({"artifacts": [{"id": artifact_id} for artifact_id in artifacts]})
            case "GET", ["artifacts", artifact_id] if artifact_id in artifacts:
                self.download(artifact_id)
            case "GET", ["sessions", session, "requests", request, "diagnostics"]:
                self.reply({"session": session, "requestId": request})
            case _:
                raise RefusedError(404, "NOT_FOUND", "Not found")

    def preflight(self, asked):
        name = f"{asked.get('uploadAttemptId')} {asked['sha256']}"
        upload_id = hashlib.sha256(name.encode()).hexdigest()[:32]
        uploads.setdefault(upload_id, Upload(asked["sizeBytes"]))
        url = f"http://127.0.0.1:{self.server.server_address[1]}/upload/direct/{upload_id}"
        headers = {"authorization": f"Bearer {TOKEN}", "x-agent-device-token": TOKEN}
        upload = {"url": url, "headers": headers | {"content-type": "application/octet-stream"}}
        self.reply({"ok": True, "uploadId": upload_id, "cacheHit": False, "upload": upload})

    def receive(self, upload):
        start = int(self.headers.get("content-range", "bytes 0-")[6:].partition("-")[0])
        (upload if start == upload.offset else Upload()).take(self.body())
        if upload.offset == upload.size:
            self.reply({"ok": True})
        else:
            resume = {"x-upload-offset": upload.offset, "range": f"bytes=0-{upload.offset - 1}"}
            self.head(308, resume | {"content-length": 0})

    def download(self, artifact_id):
        size, name = artifacts[artifact_id], {"content-disposition": 'attachment; filename="s.png"'}
        self.head(200, name | {"content-type": "image/png", "content-length": size})
        for sent in range(0, size, CHUNK):
            self.wfile.write(b"a" * min(CHUNK, size - sent))
        del artifacts[artifact_id]

    def body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            yield from self.exactly(int(self.headers.get("content-length", 0)))
            return
        while line := self.rfile.readline():
            yield from self.exactly(size := int(line, 16))
            self.rfile.readline()
            if not size:
                return
        raise ConnectionError

    def exactly(self, size):
        while size:
            if not (chunk := self.rfile.read1(min(size, CHUNK))):
                raise ConnectionError
            size -= len(chunk)
            yield chunk

    def head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("connection", "close")
        self.end_headers()

    def reply(self, body, status=200):
        data = json.dumps(body).encode()
        self.head(status, {"content-type": "application/json", "content-length": len(data)})
        self.wfile.write(data)

    def progress(self, message):
        event = {"type": "command", "status": "progress", "message": message}
        self.line({"type": "progress", "event": event})

    def line(self, body):
        data = f"{json.dumps(body)}\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *_):
        pass


def failure(rpc, data):
    error = {"code": -32000, "message": data["message"], "data": data}
    return {"jsonrpc": "2.0", "id": rpc["id"], "error": error}


def main():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    ThreadingTCPServer.daemon_threads, ThreadingTCPServer.request_queue_size = True, 128
    server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    STATE.mkdir(parents=True, exist_ok=True)
    info = {"pid": os.getpid(), "httpPort": server.server_address[1], "token": TOKEN}
    with (FOLDER / "daemons").open("a") as log:
        print(json.dumps(info | {"environment": dict(os.environ)}), file=log)
    (STATE / "daemon.draft").write_text(json.dumps(info))
    (STATE / "daemon.draft").replace(STATE / "daemon.json")
    signal.sigwait([signal.SIGTERM])
    (STATE / "daemon.json").unlink(missing_ok=True)
    os._exit(0)


main()
