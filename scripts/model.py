#!/usr/bin/env python3
"""A scripted stand-in for a model, on loopback. It speaks the streamed protocols of pi, Claude Code and Codex.

usage: model.py CALLS RESULTS

CALLS is a JSON file with a list of [tool, arguments], made one a turn. The tool results that the agent
sends are written to RESULTS, as a JSON list of strings. The port is printed once the server listens.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]
LAST_WORDS = "Finished."


class Call(NamedTuple):
    id: str
    tool: str
    arguments: str


class ChatCompletions:
    def results(self, request: Json) -> list[str]:
        return [str(message["content"]) for message in request["messages"] if message["role"] == "tool"]

    def events(self, call: Call | None) -> list[Json]:
        choice: Json = {"delta": {"content": LAST_WORDS}, "finish_reason": "stop"}
        if call:
            function = {"name": call.tool, "arguments": call.arguments}
            made = {"index": 0, "id": call.id, "type": "function", "function": function}
            choice = {"delta": {"tool_calls": [made]}, "finish_reason": "tool_calls"}
        return [{"id": "reply", "choices": [{"index": 0, **choice}]}]


class Messages:
    def results(self, request: Json) -> list[str]:
        contents = [message["content"] for message in request["messages"] if isinstance(message["content"], list)]
        return [str(block.get("content")) for content in contents for block in content if block["type"] == "tool_result"]

    def events(self, call: Call | None) -> list[Json]:
        block: Json = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": LAST_WORDS}
        if call:
            block = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": call.arguments}
        tokens = {"input_tokens": 1, "output_tokens": 1}
        reply = {"id": call.id if call else "last", "role": "assistant", "model": "scripted", "content": [], "usage": tokens}
        return [
            {"type": "message_start", "message": reply},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": tokens},
            {"type": "message_stop"},
        ]


class Responses:
    def results(self, request: Json) -> list[str]:
        return [str(item["output"]) for item in request["input"] if item.get("type") == "function_call_output"]

    def events(self, call: Call | None) -> list[Json]:
        item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]}
        if call:
            item = {"type": "function_call", "call_id": call.id, "name": call.tool, "arguments": call.arguments}
        return [
            {"type": "response.created", "response": {"id": "reply"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "reply"}},
        ]


PROTOCOLS: dict[str, ChatCompletions | Messages | Responses] = {
    "/v1/chat/completions": ChatCompletions(),
    "/v1/messages": Messages(),
    "/v1/responses": Responses(),
}


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        protocol, call = PROTOCOLS.get(self.path.partition("?")[0]), None
        if not protocol:
            return self.send_error(404)
        # An agent asks for a conversation's title with no tools on offer.
        if request.get("tools"):
            results = protocol.results(request)
            Path(sys.argv[2]).write_text(json.dumps(results))
            for tool, arguments in json.loads(Path(sys.argv[1]).read_text())[len(results) :][:1]:
                call = Call(f"step{len(results)}", tool, json.dumps(arguments))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in protocol.events(call):
            self.wfile.write(f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n".encode())
        if isinstance(protocol, ChatCompletions):
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: object) -> None:
        """Stays quiet."""


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
