"""A GitHub on loopback: an API host and a storage host, with faults to order.

Every request and every reply of the API host is checked against GitHub's OpenAPI description.
"""

import json
import re
import threading
import time
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.github.endpoints import ENDPOINTS, NOT_FOUND, Listed, Reply, Stored, refusal
from tests.github.world import REPOSITORY, World

TOKEN = "loopback-token"
# As on GitHub Enterprise Server, the API lies under a path.
PREFIX = "/api/v3"
_BY_ID = "/repositories/42"


@dataclass
class Fault:
    """Strikes the next ``times`` requests whose ``METHOD /path`` matches ``pattern``."""

    pattern: str
    status: int = 0
    message: str = "Trouble"
    headers: dict = field(default_factory=dict)
    times: float = 1
    then: str = ""
    """Once the request has had its effect: ``stall``, ``hang up`` or ``cut`` the body short."""
    meanwhile: object = None
    """A function that changes the world just before the request is served."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        github = self.server.github
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = github.note(f"{self.command} {urlsplit(self.path).path.removeprefix(PREFIX)}")
        try:
            status, headers, content = self.server.answer(self, body, fault)
        except Exception:
            github.violations.append(f"{self.command} {self.path}\n{traceback.format_exc()[:3000]}")
            status, headers, content = 400, {}, b""
        self.close_connection = bool(fault.then)
        if fault.then == "stall":
            github.closing.wait()
        elif fault.then != "hang up":
            self.send_response(status)
            for name, value in {**headers, **fault.headers, "Content-Length": len(content)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault.then == "cut" else content)

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *arguments):
        pass


class GitHub(World):
    def __init__(self):
        super().__init__()
        self.requests = []
        self.faults = []
        self.violations = []
        self.page_size = 100
        self.requests_left = 1000
        """Of the hour's limit for a workflow's token. The storage host does not count."""
        self.permissions = None
        """As a workflow names them. Any that it leaves out is none."""
        self.closing = threading.Event()
        self._servers = []
        self.url = self._start(self._api) + PREFIX
        self.storage_url = self._start(self._storage)

    def fail(self, pattern, status=0, **details):
        self.faults.append(Fault(pattern, status, **details))

    def sent(self, pattern):
        return [request for request in self.requests if re.search(pattern, request)]

    def note(self, request):
        """Records a request, and returns the fault that strikes it or a harmless one."""
        self.requests.append(request)
        fault = next(
            (each for each in self.faults if each.times and re.search(each.pattern, request)), Fault("")
        )
        fault.times -= 1
        if fault.meanwhile:
            fault.meanwhile()
        return fault

    def close(self):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _start(self, answer):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.github, server.answer = self, answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    def _storage(self, request, body, fault):
        assert "Authorization" not in request.headers, "the token reached the storage host"
        blob = int(urlsplit(request.path).path.removeprefix("/blobs/"))
        return fault.status or 200, {}, b"" if fault.status else self.blobs[blob]

    def _api(self, request, content, fault):
        assert request.headers["User-Agent"] == "qtest"
        assert request.headers["X-GitHub-Api-Version"]
        address = urlsplit(request.path)
        assert address.path.startswith(PREFIX)
        path = address.path.removeprefix(PREFIX).replace(_BY_ID, f"/repos/{REPOSITORY}")
        operation, found = next(
            (each, found)
            for each in ENDPOINTS
            if each.method == request.command and (found := each.pattern.fullmatch(path))
        )
        query = dict(parse_qsl(address.query))
        parameters = found.groupdict() | query
        body = json.loads(content) if content else None
        operation.check_request(parameters, body)

        handler, needs = ENDPOINTS[operation]
        self.requests_left -= 1
        if fault.status:
            reply = refusal(fault.status, fault.message)
        elif self.requests_left < 0:
            reply = refusal(403, "API rate limit exceeded for installation")
        elif not self._permits(request.command, needs):
            reply = refusal(403, "Resource not accessible by integration")
        elif request.headers["Authorization"] != f"Bearer {TOKEN}":
            reply = refusal(401, "Bad credentials")
        elif path != "/user" and f"{found['owner']}/{found['repo']}" != REPOSITORY:
            reply = NOT_FOUND
        else:
            arguments = {
                key: parameters[key] for key in parameters.keys() - {"owner", "repo", "page", "per_page"}
            }
            answer = handler(self, **arguments, **({"body": body} if body else {}))
            reply = self._as_reply(answer, path, query)
        limit = {
            "X-RateLimit-Remaining": max(self.requests_left, 0),
            "X-RateLimit-Reset": int(time.time()) + 3000,
        }
        return reply.status, reply.headers | limit, operation.reply(reply.status, reply.body)

    def _permits(self, method, needs):
        enough = ("read", "write") if method == "GET" else ("write",)
        return self.permissions is None or needs is None or self.permissions.get(needs) in enough

    def _as_reply(self, answer, path, query):
        if isinstance(answer, Stored):
            return Reply(302, headers={"Location": f"{self.storage_url}/blobs/{answer.blob}?sig=signature"})
        if not isinstance(answer, Listed):
            return answer if isinstance(answer, Reply) else Reply(body=answer)
        size, page = min(int(query.get("per_page", 30)), self.page_size), int(query.get("page", 1))
        items = answer.items[(page - 1) * size : page * size]
        reply = Reply(body={"total_count": len(answer.items), answer.key: items} if answer.key else items)
        if page * size < len(answer.items):
            following = (
                f"{path.replace(f'/repos/{REPOSITORY}', _BY_ID)}?{urlencode(query | {'page': page + 1})}"
            )
            reply.headers["Link"] = f'<{self.url}{following}>; rel="next"'
        return reply
