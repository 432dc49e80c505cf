"""What the mock model servers know of an account: its key, and whether it is at a limit.

A test puts an account at a limit with the file `limits/KEY.json` beside the servers' log. It holds the reply that every
request with that key then gets (`status`, `headers`, `body`), and `until`, the time at which the limit is over.
"""
import json
import os
import re
import time


def key_of(headers) -> str:
    given = (headers.get(name) for name in ("authorization", "x-api-key", "x-goog-api-key"))
    return next(filter(None, given), "").removeprefix("Bearer ")


def limit_of(log: str, key: str) -> dict | None:
    """The reply for an account that is at its limit now."""
    try:
        with open(os.path.join(os.path.dirname(log), "limits", f"{key}.json"), encoding="utf-8") as file:
            reply = json.load(file)
    except OSError:
        return None
    return reply if time.time() < reply["until"] else None


def later_orders(text: str, request: object) -> str:
    """The orders of a prompt. One with none, such as a "go on", has the conversation's newest `LATER: <orders>` line."""
    later = re.findall(r'\\nLATER: ((?:[^\\"]|\\[^n])*)', json.dumps(request))
    has_orders = re.search(r"^[A-Z]+: ", text, re.MULTILINE)
    return json.loads(f'"{later[-1]}"') if later and not has_orders else text
