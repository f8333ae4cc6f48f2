"""A hub on the loopback interface, which misbehaves on request.

Like the real one it serves small files after a relative redirect, and sends weights on to a storage
server, which here is a second port.
"""

import contextlib
import hashlib
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

NAME = "made/up"
COMMIT = "c0" * 20


def etag(name: str, data: bytes) -> str:
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Request:
    port: str  # "hub" or "storage"
    method: str
    target: str
    file: str
    token: str | None
    start: int
    seconds: float = field(default_factory=time.monotonic)


@dataclass
class Hub:
    commits: dict[str, dict[str, bytes]]  # each one's files; the last is main
    token: str | None = None  # which the model needs
    refusal: str = "GatedRepo"  # for those without it
    is_mirror: bool = False  # no redirects and no X-Error-Code
    headers: dict[str, str | None] = field(default_factory=dict)  # replaced in every answer
    faults: dict[str, list[str]] = field(default_factory=dict)  # for a file's next downloads
    refusals: list[tuple[int, dict[str, object]]] = field(default_factory=list)  # answered first
    log: list[Request] = field(default_factory=list)
    urls: dict[str, str] = field(default_factory=dict)
    servers: list[ThreadingHTTPServer] = field(default_factory=list)
    released: threading.Event = field(default_factory=threading.Event)  # ends every stall

    def listen(self, port: str, tls: ssl.SSLContext | None = None) -> str:
        handler = type("Bound", (Handler,), {"hub": self, "port": port})
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        self.urls[port] = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        return self.urls[port]

    def close(self) -> None:
        self.released.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def starts(self, file: str) -> list[int]:
        """Where each download of a file of weights began."""
        return [r.start for r in self.log if (r.port, r.method, r.file) == ("storage", "GET", file)]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    hub: Hub
    port: str

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # clients hang up on the faults
            super().handle()

    def answer(self, status: int, headers: dict[str, object], body: bytes = b"") -> None:
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | headers | self.hub.headers).items():
            if value is not None:
                self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def refuse(self, status: int, code: str, commit: str | None = None) -> None:
        headers = {} if self.hub.is_mirror else {"X-Error-Code": code, "X-Repo-Commit": commit}
        self.answer(status, headers, b"no")

    def do_GET(self) -> None:
        hub, path = self.hub, urlsplit(self.path).path
        words = path.split("/", 5)
        if len(words) < 6 or words[3] not in ("resolve", "stored"):
            return self.answer(404, {})
        _, owner, model, route, revision, file = words
        token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        start = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        hub.log.append(Request(self.port, self.command, self.path, file, token, start))

        if hub.refusals:
            return self.answer(*hub.refusals.pop(0))
        commit = list(hub.commits)[-1] if revision == "main" else revision
        if f"{owner}/{model}" != NAME:
            return self.refuse(404 if token or hub.is_mirror else 401, "RepoNotFound")
        if self.port != "storage" and hub.token not in (None, token):
            return self.refuse(403 if token else 401, hub.refusal)
        if commit not in hub.commits:
            return self.refuse(404, "RevisionNotFound")
        if file not in hub.commits[commit]:
            return self.refuse(404, "EntryNotFound", commit)
        data = hub.commits[commit][file]
        if route == "stored" or hub.is_mirror:
            return self.send_file(commit, file, data, start)
        headers = {"Location": f"/{NAME}/stored/{commit}/{file}", "X-Repo-Commit": commit}
        headers["X-Linked-Etag"] = f'"{etag(file, data)}"'
        if not file.endswith(".safetensors"):
            return self.answer(307, headers, b"see there")
        headers["Location"] = hub.urls["storage"] + headers["Location"]
        return self.answer(302, headers | {"X-Linked-Size": len(data)}, b"see there")

    do_HEAD = do_GET

    def send_file(self, commit: str, file: str, data: bytes, start: int) -> None:
        faults = self.hub.faults.get(file) if self.command == "GET" else None
        fault = faults.pop(0) if faults else ""
        if fault.isdigit():
            return self.answer(int(fault), {}, b"error page " * 10_000)
        if fault == "change":
            data = self.hub.commits[commit][file] = data.replace(b" ", b"\t")
        headers: dict[str, object] = {"ETag": f'W/"{etag(file, data)}"', "X-Repo-Commit": commit}
        start = {"ignore range": 0, "wrong range": start // 2}.get(fault, start)
        data = {"damage": data[:-1] + b"?", "grow": data + b"?", "run on": data + b"?"}.get(
            fault, data
        )
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        body = data[start:]
        # "run on" and "stop short" give no length, so their end looks like the file's.
        unmeasured = fault in ("run on", "stop short")
        headers["Content-Length"] = None if unmeasured else len(body)
        part = len(body) // 2 if fault in ("cut", "stall", "stop short") else len(body)
        self.answer(206 if start else 200, headers, body[:part])
        if fault == "stall":
            self.hub.released.wait()
            self.wfile.write(body[part:])
        self.close_connection = unmeasured or fault == "cut"
