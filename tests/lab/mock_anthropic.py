#!/usr/bin/env python3
"""Offline stand-in for the Messages API, for driving the real Claude Code TUI.

usage: mock_anthropic.py PORT LOG.jsonl [DUMP_DIR]      (listens on 127.0.0.1 only)

Directives, each on a line of its own in the newest user text:
  RUN: <shell command>   answer with a Bash tool call; end the turn on its result
  ALSO: <shell command>  with RUN: a second call in the same answer
  THEN: <shell command>  with RUN: a second call once the first has its result; or a TOOL directive
  PLAN: <text>           in plan mode: write that plan, and ask for its approval
  TOOL: <name> <json>    call the offered tool whose name ends in <name> (for MCP)
  SAY: <text>            answer with that text
  LATER: <directive>   what a later prompt with no directive gets
  SLOW: <seconds>        wait before answering
  FAIL: <http status>    answer with that error (every retry too)
  FAIL: <status> noretry the same, with the header x-should-retry: false
Log: one JSON line per request. kind = prompt | tool_result | side | limited | other.
"side" is a request without tools (title generation etc.): directives are ignored.
`text` is the last block the user wrote; `blocks` is every text block since the
last assistant message, including those the client injects. `marks` is every word
like MARK-x anywhere in the request, and `effort` the effort that it asks for.
Each answer adds a row of the kind "served", with the account's `key` and the `usage`.
See mock_accounts.py for how an account comes to be at its limit, and mock_guides.py for the guides' prompts.
"""
import json
import os
import re
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mock_accounts import key_of, later_orders, limit_of
from mock_guides import with_cue

PORT, LOG = int(sys.argv[1]), sys.argv[2]
DUMP = sys.argv[3] if len(sys.argv) > 3 else None
LOCK = threading.Lock()
ERRORS = {400: "invalid_request_error", 401: "authentication_error", 403: "permission_error",
          404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}


def log(**row):
    with LOCK, open(LOG, "a", encoding="utf-8") as f:
        f.write(json.dumps({"t": time.time(), **row}) + "\n")


def newest(messages):
    """(role, text) pairs and tool results that follow the last assistant message."""
    start = max((i + 1 for i, m in enumerate(messages) if m["role"] == "assistant"), default=0)
    texts, results = [], []
    for m in messages[start:]:
        content = m["content"]
        for b in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if b.get("type") == "text":
                texts.append((m["role"], b["text"]))
            elif b.get("type") == "tool_result":
                results.append(b.get("content"))
    return texts, results


def directive(name, text):
    m = re.search(rf"^{name}: (.+)$", text, re.MULTILINE)
    return m and m.group(1).strip()


def answer(text, usual):
    """What a SAY line asks for, else the sum that the text asks for, else the usual reply."""
    if operands := re.search(r"What is (\d+) \+ (\d+)", text):
        usual = str(int(operands[1]) + int(operands[2]))
    return directive("SAY", text) or usual


def shell_calls(orders, *names):
    return [("Bash", {"command": run, "description": "mock command"}) for n in names if (run := directive(n, orders))]


def tool_calls(orders, req):
    """The (tool name, arguments) pairs that a prompt asks for."""
    if spec := directive("TOOL", orders):
        suffix, args = spec.split(" ", 1)
        return [(t["name"], json.loads(args)) for t in req.get("tools", []) if t["name"].endswith(suffix)][:1]
    if plan := directive("PLAN", orders):
        file = re.findall(r"/[\w./-]+/plans/[\w-]+\.md", json.dumps(req))[-1]
        return [("Write", {"file_path": file, "content": plan.replace("\\n", "\n")})]
    return shell_calls(orders, "RUN", "ALSO")


def later_calls(req):
    """The calls that follow the first result of a turn."""
    messages = req["messages"]
    last = max(i for i, m in enumerate(messages) if m["role"] == "assistant")
    orders = own_text(newest(messages[:last])[0])
    if directive("PLAN", orders):
        return [("ExitPlanMode", {})]
    return tool_calls(directive("THEN", orders) or "", req) or shell_calls(orders, "THEN")


def own_text(texts):
    own = [t for r, t in texts if r == "user" and not t.lstrip().startswith("<system-reminder>")]
    return with_cue(own[-1]) if own else ""


def turn_text(messages):
    """The prompt that began the turn."""
    starts = [i + 1 for i, m in enumerate(messages) if m["role"] == "user"]
    return next(filter(None, (own_text(newest(messages[:end])[0]) for end in reversed(starts))), "")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def send(self, status, body, ctype="application/json", headers=()):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        try:
            self.send_response(status)
            for k, v in [("content-type", ctype), ("content-length", len(data)), *headers]:
                self.send_header(k, str(v))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(data)
        except OSError:  # the client was interrupted
            self.close_connection = True

    def do_GET(self):
        log(kind="other", method=self.command, path=self.path)
        self.send(200 if self.path in ("/", "/api/hello") else 404, {})

    do_HEAD = do_GET

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.split("?")[0]
        if path != "/v1/messages":
            log(kind="other", method="POST", path=self.path)
            counting = path.endswith("/count_tokens")
            return self.send(200 if counting else 404, {"input_tokens": 10} if counting else {})
        req = json.loads(raw)
        if DUMP:
            with open(os.path.join(DUMP, f"{time.time_ns()}.json"), "wb") as f:
                f.write(raw)
        texts, results = newest(req["messages"])
        text = own_text(texts)
        kind = "side" if not req.get("tools") else "tool_result" if results and not text else "prompt"
        key = key_of(self.headers)
        if limit := limit_of(LOG, key):
            log(kind="limited", was=kind, key=key, text=text)
            return self.send(limit["status"], limit["body"], headers=limit.get("headers", {}).items())
        log(kind=kind, key=key, text=text, blocks=[t for _, t in texts], results=results, model=req.get("model"),
            session=self.headers.get("x-claude-code-session-id"), messages=len(req["messages"]),
            marks=re.findall(r"MARK-[\w-]+", raw.decode()), effort=req.get("output_config", {}).get("effort"))
        orders = later_orders(text, req["messages"]) if kind == "prompt" else ""
        if "revoked" in self.headers.get("x-api-key", "") + self.headers.get("authorization", ""):
            orders = "FAIL: 401"
        if slow := directive("SLOW", orders):
            time.sleep(float(slow))
        if fail := directive("FAIL", orders):
            status = int(fail.split()[0])
            error = {"type": ERRORS.get(status, "api_error"), "message": f"mock error {status}"}
            return self.send(status, {"type": "error", "error": error},
                             headers=[("x-should-retry", "false")] if "noretry" in fail else [])
        if calls := later_calls(req) if kind == "tool_result" else tool_calls(orders, req):
            blocks = [{"type": "tool_use", "id": "toolu_" + uuid.uuid4().hex[:24], "name": name, "input": args}
                      for name, args in calls]
            stop = "tool_use"
            parts = [({**b, "input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(b["input"])})
                     for b in blocks]
        else:
            reply = {"side": '{"title": "Mock title"}', "tool_result": "MOCK-TOOL-DONE"}.get(
                kind, f"MOCK-REPLY to {len(text)} chars")
            reply = answer(turn_text(req["messages"]) if kind == "tool_result" else orders, reply)
            blocks, stop = [{"type": "text", "text": reply}], "end_turn"
            parts = [({"type": "text", "text": ""}, {"type": "text_delta", "text": reply})]
        usage = {"input_tokens": 100, "output_tokens": 7,
                 "cache_creation_input_tokens": 20, "cache_read_input_tokens": 30}
        log(kind="served", was=kind, key=key, usage=usage)
        msg = {"id": "msg_" + uuid.uuid4().hex[:24], "type": "message", "role": "assistant", "model": req.get("model"),
               "content": blocks, "stop_reason": stop, "stop_sequence": None, "usage": usage}
        if not req.get("stream"):
            return self.send(200, msg)
        events = [
            {"type": "message_start", "message": {**msg, "content": [], "stop_reason": None}},
            *(event for index, (empty, delta) in enumerate(parts) for event in [
                {"type": "content_block_start", "index": index, "content_block": empty},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index}]),
            {"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": None}, "usage": {"output_tokens": 7}},
            {"type": "message_stop"},
        ]
        self.send(200, "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events), "text/event-stream")


ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
