"""A local stand-in for one of Slack's incoming webhooks."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PATH = "/services/T000/B000/hush4711"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        valid = self.headers["Content-Type"] == "application/json" and 0 < len(message.get("text", "")) <= 40_000
        status = self.server.status if valid and self.path == PATH else 400
        if status == 200:
            self.server.texts.append(message["text"])
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def webhook():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.texts, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}{PATH}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
