#!/usr/bin/env python3
"""Offline stand-in for the OpenAI Responses and Chat Completions APIs and the Gemini API (stdlib only).

usage: mock_openai_gemini.py PORT LOG.jsonl [DUMP_DIR]

Lines in the newest user text steer the reply:
  RUN: <command>       answer with the CLI's shell tool call, end the turn on its result
  ESCALATE: <command>  the same, but ask Codex for approval to leave its sandbox
  ALSO: <command>      not for Chat Completions: a second call like the first, in the same answer
  THEN: <command>      the same, once the first has its result; for Codex it may be a TOOL directive
  PATCH: <file>        Codex only: add that file with apply_patch
  TOOL: <name> <json>  call the offered tool whose name ends in <name> (for MCP)
  SAY: <text>          answer with that text
  LATER: <directive>   what a later prompt with no directive gets
  SLOW: <seconds>      delay the reply
  DRIP: <lines>        Chat Completions only: first stream that many lines, five a second
  FAIL: <status>       answer with that HTTP error
Log `kind`: prompt (a user turn), tool_result, aux (title, routing and the like).
A row with "api": "chat" also has `earlier`, the user texts before the newest.
The others have `marks`, every word like MARK-x anywhere in the request, and the `effort` that it asks for.
Each of their answers adds a row of the kind "served", with the `usage`. A request from an account that is at its limit
(see mock_accounts.py) has the kind "limited". Every row has the account's `key`.
"""
import itertools
import json
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mock_accounts import key_of, later_orders, limit_of
from mock_guides import with_cue

PORT, LOG = int(sys.argv[1]), sys.argv[2]
DUMP = sys.argv[3] if len(sys.argv) > 3 else None
# Qwen offers tools in these requests too: for its notes, for a suggested next prompt, and to judge a command.
QWEN_CHORES = ("Managed memory has", "[SUGGESTION MODE", "## Pending tool call")
serial, lock = itertools.count(1), threading.Lock()


def directive(name, text):
    m = re.search(rf"^{name}: (.+)$", text, re.MULTILINE)
    return m and m.group(1).strip()


def answer(text, usual):
    """What a SAY line asks for, else the sum that the text asks for, else the usual reply."""
    if operands := re.search(r"What is (\d+) \+ (\d+)", text):
        usual = str(int(operands[1]) + int(operands[2]))
    return directive("SAY", text) or usual


def marks(body):
    return re.findall(r"MARK-[\w-]+", json.dumps(body))


def fill(schema):
    """The smallest value that fits a JSON schema."""
    if "enum" in schema:
        return schema["enum"][0]
    kind = str(schema.get("type", "string")).lower()
    if kind == "object":
        return {k: fill(v) for k, v in schema.get("properties", {}).items()}
    return {"array": [], "integer": 1, "number": 1, "boolean": False}.get(kind, "mock")


def chat_text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def chat_call(text, tools):
    """The function call that a RUN or TOOL line asks for, or None."""
    names = [tool["function"]["name"] for tool in tools]
    if cmd := directive("RUN", text):
        shells = {"bash": {"command": cmd, "description": "mock command"}, "terminal": {"command": cmd},
                  "run_commands": {"commands": [cmd]}, "run_shell_command": {"command": cmd}}
        return next(({"name": name, "arguments": json.dumps(shells[name])} for name in names if name in shells), None)
    if spec := directive("TOOL", text):
        suffix, args = spec.split(" ", 1)
        return next(({"name": name, "arguments": args} for name in names if name.endswith(suffix)), None)


def codex_commands(text, *names):
    escalation = {"sandbox_permissions": "require_escalated", "justification": "mock asks for approval"}
    more = escalation if directive("ESCALATE", text) else {}
    return [({"name": "exec_command"}, {"cmd": cmd, **more}) for name in names if (cmd := directive(name, text))]


def codex_calls(text, tools):
    """The (name, arguments) pairs that a prompt asks Codex for."""
    if spec := directive("TOOL", text):
        name, args = spec.split(" ", 1)
        # Those of MCP servers come last, and one of Codex's own may end in the same word.
        for tool in reversed(tools):
            for inner in reversed(tool.get("tools", [tool])):
                if inner.get("name", "").endswith(name):
                    space = {} if inner is tool else {"namespace": tool["name"]}
                    return [({"name": inner["name"], **space}, json.loads(args))]
    if file := directive("PATCH", text):
        patch = f"*** Begin Patch\n*** Add File: {file}\n+first line\n+last line\n*** End Patch"
        return [({"name": "exec_command"}, {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF\n"})]
    return codex_commands(text, "ESCALATE" if directive("ESCALATE", text) else "RUN", "ALSO")


def gemini_commands(text, *names):
    commands = filter(None, (directive(name, text) for name in names))
    return [{"functionCall": {"name": "run_shell_command", "args": {"command": cmd}}} for cmd in commands]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def record(self, **row):
        with lock, open(LOG, "a") as f:
            f.write(json.dumps({"t": time.time(), "path": self.path, "key": key_of(self.headers), **row}) + "\n")

    def send(self, status, body, ctype="application/json", headers=()):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        try:
            self.send_response(status)
            for name, value in [("Content-Type", ctype), ("Content-Length", len(data)), *headers]:
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)
        except OSError:
            pass  # the CLI gave up on the request

    def do_GET(self):
        self.record(kind="get")
        self.send(404, {"error": {"code": 404, "message": "not mocked"}})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.n = next(serial)
        if DUMP:
            with open(os.path.join(DUMP, f"{self.n}.json"), "w") as f:
                json.dump(body, f)
        if ":countTokens" in self.path:
            self.send(200, {"totalTokens": 100})
        elif "/responses" in self.path:
            self.openai(body)
        elif "/chat/completions" in self.path:
            self.chat(body)
        elif "contents" not in body:
            self.do_GET()
        else:
            self.gemini(body)

    def delay_or_fail(self, text):
        time.sleep(float(directive("SLOW", text) or 0))
        key = self.headers.get("Authorization", "") + self.headers.get("x-goog-api-key", "")
        status = 401 if "revoked" in key else int(directive("FAIL", text) or 0)
        if status:
            self.send(status, {"error": {"code": status, "message": f"mock error {status}"}})
        return bool(status)

    def is_limited(self, api, kind, text):
        if limit := limit_of(LOG, key_of(self.headers)):
            self.record(api=api, kind="limited", was=kind, text=text)
            self.send(limit["status"], limit["body"], headers=limit.get("headers", {}).items())
        return bool(limit)

    def openai(self, body):
        items = body.get("input", [])
        users = ["".join(c.get("text", "") for c in i["content"]) for i in items if i.get("role") == "user"]
        text = with_cue(users[-1]) if users else ""
        last = next((i for i in reversed(items) if i.get("role") != "developer"), {})
        schema = ((body.get("text") or {}).get("format") or {}).get("schema")
        kind = "aux" if schema else "tool_result" if last.get("type", "").endswith("_output") else "prompt"
        if self.is_limited("openai", kind, text):
            return
        self.record(api="openai", n=self.n, kind=kind, text=text, users=len(users), model=body.get("model"),
                    session=body.get("prompt_cache_key"), result=last.get("output"), marks=marks(body),
                    effort=(body.get("reasoning") or {}).get("effort"))
        reply = json.dumps(fill(schema)) if schema else answer(text, f"mock reply {self.n}")
        item = {"type": "message", "role": "assistant", "id": f"msg_{self.n}",
                "content": [{"type": "output_text", "text": reply}]}
        calls = []
        if kind == "prompt":
            if self.delay_or_fail(text):
                return
            calls = codex_calls(later_orders(text, items), body.get("tools", []))
        elif kind == "tool_result":
            turn = itertools.takewhile(lambda i: i.get("role") != "user", reversed(items))
            if sum(i.get("type", "").endswith("_output") for i in turn) == 1:
                calls = codex_calls(directive("THEN", text) or "", body.get("tools", [])) or codex_commands(text, "THEN")
        output = [{"type": "function_call", "id": f"fc_{self.n}_{i}", "call_id": f"call_{self.n}_{i}",
                   "arguments": json.dumps(args), **name} for i, (name, args) in enumerate(calls)] or [item]
        usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 30}, "output_tokens": 10,
                 "total_tokens": 110}
        self.record(api="openai", kind="served", was=kind, usage=usage)
        events = [{"type": "response.created", "response": {"id": f"resp_{self.n}"}},
                  *({"type": "response.output_item.done", "output_index": i, "item": o} for i, o in enumerate(output)),
                  {"type": "response.completed", "response": {"id": f"resp_{self.n}", "usage": usage}}]
        self.send(200, "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events), "text/event-stream")

    def chat(self, body):
        messages = [m for m in body.get("messages", []) if m["role"] not in ("system", "developer")]
        system = "".join(chat_text(m) for m in body.get("messages", []) if m not in messages)
        users = [chat_text(m) for m in messages if m["role"] == "user"]
        text, last, tools = users[-1] if users else "", messages[-1] if messages else {}, body.get("tools") or []
        # Aider alone offers no tools in a user's turn.
        is_turn = (tools or system.startswith("Act as an expert")) and not text.startswith(QWEN_CHORES)
        kind = "aux" if not is_turn else "tool_result" if last.get("role") == "tool" else "prompt"
        self.record(api="chat", n=self.n, kind=kind, text=text, users=len(users), model=body.get("model"),
                    earlier=users[:-1], result=chat_text(last) if kind == "tool_result" else None)
        message, finish = {"role": "assistant", "content": answer(text, f"mock reply {self.n}")}, "stop"
        if kind == "prompt":
            if self.delay_or_fail(text):
                return
            if call := chat_call(text, tools):
                calls = [{"index": 0, "id": f"call_{self.n}", "type": "function", "function": call}]
                message, finish = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
            elif cmd := directive("RUN", text):
                message["content"] += f"\n\n```bash\n{cmd}\n```\n"
        head = {"id": f"chatcmpl-{self.n}", "created": int(time.time()), "model": body.get("model")}
        # It grows with the conversation, since some programs show nothing else that differs from turn to turn.
        usage = {"prompt_tokens": 100 * len(messages), "completion_tokens": 10, "total_tokens": 100 * len(messages) + 10}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return self.send(200, {**head, "object": "chat.completion", "choices": [choice], "usage": usage})
        head["object"] = "chat.completion.chunk"
        lines = int(directive("DRIP", text) or 0) if kind == "prompt" else 0
        deltas = [{"role": "assistant", "content": f"line {i} of a long answer\n\n"} for i in range(lines)] + [message]
        chunks = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage})
        try:
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for i, chunk in enumerate(chunks):
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
                time.sleep(0.2 if i < lines else 0)
            self.wfile.write(b"data: [DONE]\n\n")
        except OSError:
            pass  # the CLI gave up on the request

    def gemini(self, body):
        users = [c.get("parts", []) for c in body.get("contents", []) if c.get("role") == "user"]
        parts = users[-1] if users else []
        texts = [p["text"] for p in parts if "text" in p and not p["text"].startswith("<session_context>")]
        text = "".join(texts)
        result = [p["functionResponse"] for p in parts if "functionResponse" in p]
        config = body.get("generationConfig", {})
        schema = config.get("responseJsonSchema") or config.get("responseSchema")
        thinking = config.get("thinkingConfig", {})
        stream = ":streamGenerateContent" in self.path
        kind = "aux" if schema or not stream else "tool_result" if result else "prompt"
        if self.is_limited("gemini", kind, text):
            return
        self.record(api="gemini", n=self.n, kind=kind, text=text, parts=len(texts), users=len(users), result=result or None,
                    marks=marks(body), effort=thinking.get("thinkingLevel", "").lower() or thinking.get("thinkingBudget"))
        reply = [{"text": json.dumps(fill(schema)) if schema else answer(text, f"mock reply {self.n}")}]
        if kind == "prompt":
            # After a refusal, Gemini sends the refused prompt again, before the new one.
            orders = later_orders(texts[-1] if texts else "", users)
            if self.delay_or_fail(orders):
                return
            if spec := directive("TOOL", orders):
                name, args = spec.split(" ", 1)
                for tool in body.get("tools", []):
                    for decl in tool.get("functionDeclarations", []):
                        if decl["name"].endswith(name):
                            reply = [{"functionCall": {"name": decl["name"], "args": json.loads(args)}}]
            reply = gemini_commands(orders, "RUN", "ALSO") or reply
        elif kind == "tool_result" and len(users) > 1:
            reply = gemini_commands(users[-2][-1].get("text", ""), "THEN") or reply
        usage = {"promptTokenCount": 100, "cachedContentTokenCount": 30, "candidatesTokenCount": 10, "totalTokenCount": 110}
        self.record(api="gemini", kind="served", was=kind, usage=usage)
        out = {"candidates": [{"content": {"role": "model", "parts": reply}, "finishReason": "STOP", "index": 0}],
               "usageMetadata": usage}
        if stream:
            self.send(200, f"data: {json.dumps(out)}\r\n\r\n", "text/event-stream")
        else:
            self.send(200, out)


ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
