#!/usr/bin/env python3
"""A scripted stand-in for a model, on loopback, that speaks streamed OpenAI chat completions.

usage: model.py CALLS RESULTS

CALLS is a JSON file with a list of [tool, arguments], made one a turn. The tool results that the agent
sends are written to RESULTS, as a JSON list of strings. The port is printed once the server listens.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

CALLS = json.loads(Path(sys.argv[1]).read_text())


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        conversation = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        results = [str(message["content"]) for message in conversation if message["role"] == "tool"]
        Path(sys.argv[2]).write_text(json.dumps(results))
        choice: dict[str, object] = {"delta": {"content": "Finished."}, "finish_reason": "stop"}
        for tool, arguments in CALLS[len(results) : len(results) + 1]:
            function = {"name": tool, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": f"step{len(results)}", "type": "function", "function": function}
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'id': 'x', 'choices': [{'index': 0, **choice}]})}\n\ndata: [DONE]\n\n".encode())

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Stays quiet."""


if __name__ == "__main__":
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
