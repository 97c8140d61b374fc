"""Serves one trace, on loopback only, with a page that hands it to Perfetto's UI.

The page fetches the trace and posts it to the UI's tab, so no other origin is ever allowed to read
from this server. A frame will not do: the UI fails in one where third-party storage is blocked.
"""

from __future__ import annotations

import html
import os
import secrets
import shutil
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from string import Template

from optix._errors import OptixError

_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>$title</title>
<link rel="icon" href="data:,">
<style>
  :root { color-scheme: light dark; font: 16px system-ui }
  body { max-width: 36em; margin: 20vh auto; padding: 0 1em; overflow-wrap: anywhere }
  button { font: inherit; padding: 0.6em 1.2em }
</style>
<h1>$title</h1>
<button autofocus>Open in Perfetto</button>
<p role="status"></p>
<p>Perfetto loads from ui.perfetto.dev, and the trace stays in this browser. Without a network,
<a href="trace.json" download>save the trace</a> for another viewer.</p>
<script>
  const origin = "https://ui.perfetto.dev";
  const note = document.querySelector("[role=status]");
  let ui, ping;
  function show() {
    clearInterval(ping);
    ui = window.open(origin);
    ping = ui && setInterval(() => ui.postMessage("PING", "*"), 100);
  }
  addEventListener("message", async (event) => {
    if (!ping || event.source !== ui || event.origin !== origin || event.data !== "PONG") return;
    ping = clearInterval(ping);
    try {
      const buffer = await (await fetch("trace.json")).arrayBuffer();
      ui.postMessage({ perfetto: { buffer, title: document.title } }, origin, [buffer]);
      note.textContent = "The trace is open in another tab.";
    } catch (error) {
      note.textContent = "Could not load the trace. Is optix view still running? " + error.message;
    }
  });
  document.querySelector("button").onclick = show;
  show(); // works without the click where pop-ups are allowed
</script>
</html>
""")


class Viewer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows it would share a port that is in use

    def __init__(self, trace: Path, title: str, port: int) -> None:
        self.trace = trace
        self.page = _PAGE.substitute(title=html.escape(title)).encode(errors="replace")
        # Loopback is open to the machine's other users, and to any page in the browser.
        self.secret = secrets.token_urlsafe(16)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise OptixError(
                f"cannot listen on port {port} ({error}); leave --port out to get a free one"
            ) from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{self.secret}/"

    def handle_error(self, request: object, client_address: object) -> None:
        error = sys.exception()
        if error is not None and not isinstance(error, OSError):  # OSError: the browser left
            raise error


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60

    def do_GET(self) -> None:
        secret, _, name = self.path.removeprefix("/").partition("/")
        if not secrets.compare_digest(secret.encode(), self.server.secret.encode()):
            self.send_error(HTTPStatus.NOT_FOUND)
        elif name == "":
            self._begin("text/html; charset=utf-8", len(self.server.page))
            self.wfile.write(self.server.page)
        elif name == "trace.json":
            with self.server.trace.open("rb") as file:
                self._begin("application/json", os.fstat(file.fileno()).st_size)
                shutil.copyfileobj(file, self.wfile)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _begin(self, content_type: str, length: int) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(length))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        return
