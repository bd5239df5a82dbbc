"""As much of wandb's server as its client needs to start, resume and finish one run, on loopback."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROJECT = {"id": "p", "name": "agentgym", "entity": {"id": "e", "name": "team"}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        answer = {}
        if self.path == "/graphql":
            answer = {"data": self._answer(json.loads(body))}
        elif self.path.endswith("/file_stream"):
            files = {name: file["content"] for name, file in json.loads(body).get("files", {}).items()}
            self.server.history += files.get("wandb-history.jsonl", [])
            self.server.summary = files.get("wandb-summary.json", [self.server.summary])[-1]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_PUT(self):
        self.do_POST()

    def _answer(self, request):
        server, variables = self.server, request.get("variables") or {}
        run = {"id": "r", "name": variables.get("name") or "r", "project": PROJECT, "config": "{}"}
        run |= {"historyLineCount": len(server.history), "historyTail": json.dumps(server.history[-1:])}
        run |= {"summaryMetrics": server.summary, "eventsTail": "[]", "wandbConfig": '{"t": 1}'}
        run |= {"logLineCount": 0, "eventsLineCount": 0}
        uploads = [{"name": name, "uploadUrl": f"{server.url}/file"} for name in variables.get("files", ())]
        return {
            "model": {**PROJECT, "bucket": run if server.history else None},
            "upsertBucket": {"bucket": run},
            "createRunFiles": {"runID": "r", "uploadHeaders": [], "files": uploads},
            "viewer": {"id": "u", "entity": "team", "flags": "{}", "teams": {"edges": []}},
            "serverInfo": {"features": []},
        }

    def log_message(self, *args):
        pass


@contextmanager
def wandb_server():
    """Its `history` has the lines that the client sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.history, server.summary = f"http://127.0.0.1:{server.server_port}", [], "{}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
