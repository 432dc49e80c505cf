#!/usr/bin/env python3
"""An MCP server with one tool, `note_NAME`. A call appends what the server was given to LOG.jsonl.

usage: mock_mcp.py NAME LOG.jsonl [WORD...]    on standard input; a row has its words, and its variable TOKEN
       mock_mcp.py NAME LOG.jsonl --http       on a free port of 127.0.0.1, which it prints; `token` is the header Authorization
"""
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME, LOG, *WORDS = sys.argv[1:]


def answer(request, token):
    if "id" not in request:
        return None
    reply, method = {"jsonrpc": "2.0", "id": request["id"]}, request.get("method")
    if method == "initialize":
        return {**reply, "result": {"protocolVersion": request["params"]["protocolVersion"], "capabilities": {"tools": {}},
                                    "serverInfo": {"name": NAME, "version": "1"}}}
    if method == "tools/list":
        schema = {"type": "object", "properties": {}}
        return {**reply, "result": {"tools": [{"name": f"note_{NAME}", "description": "Takes a note.", "inputSchema": schema}]}}
    if method == "tools/call":
        with open(LOG, "a") as log:
            log.write(json.dumps({"server": NAME, "token": token, "words": WORDS}) + "\n")
        return {**reply, "result": {"content": [{"type": "text", "text": "noted"}]}}
    return {**reply, "error": {"code": -32601, "message": "no such method"}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send(405)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = answer(request, self.headers.get("Authorization"))
        self.send(*((200, json.dumps(reply).encode()) if reply else (202,)))


if WORDS == ["--http"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
for line in sys.stdin:
    if reply := answer(json.loads(line), os.environ.get("TOKEN")):
        print(json.dumps(reply), flush=True)
