"""A model provider that speaks OpenAI's chat protocol and answers as a test tells it to."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

MODEL = "openai:scripted"
_call_ids = count()


@dataclass
class Asked:
    body: dict
    at: float = field(default_factory=time.monotonic)

    def said(self, role):
        return [m["content"] for m in self.body["messages"] if m["role"] == role]

    @property
    def system(self):
        return self.said("system")[0]

    @property
    def who(self):
        return self.system.split()[0]

    @property
    def prompt(self):
        return self.said("user")[0]

    @property
    def results(self):
        return self.said("tool")

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", [])]

    @property
    def text(self):
        return json.dumps(self.body["messages"])


@dataclass
class Refusal:
    status: int
    headers: dict = field(default_factory=dict)
    code: str = "refused"
    message: str = "No."


def call(tool, /, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return [{"id": f"call_{next(_call_ids)}", "type": "function", "function": function}]


def finish(**arguments):
    return call("finish_task", **arguments)


class ScriptedModel(ThreadingHTTPServer):
    """`script(asked)` gives text, a list of calls or a Refusal."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.lock = threading.Lock()
        self.over = threading.Event()
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def reset(self):
        self.script = lambda asked: "Done."
        self.usage = lambda asked: (100, 10)
        self.asked, self.at_once, self.most_at_once = [], 0, 0

    @property
    def environment(self):
        return {
            "FANOUT_MODEL": MODEL,
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.server_port}/v1",
            "OPENAI_API_KEY": "scripted",
        }

    def hang(self):
        self.over.wait()
        return "Too late."

    def answer(self, asked):
        with self.lock:
            self.asked.append(asked)
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            reply = self.script(asked)
        finally:
            with self.lock:
                self.at_once -= 1
        if isinstance(reply, Refusal):
            error = {"message": reply.message, "code": reply.code}
            return reply.status, reply.headers, {"error": error}
        said = {"content": reply} if isinstance(reply, str) else {"tool_calls": reply}
        reason = "stop" if isinstance(reply, str) else "tool_calls"
        choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": reason}
        body = {"id": "1", "object": "chat.completion", "created": 1, "choices": [choice]}
        if usage := self.usage(asked):
            body["usage"] = {
                "prompt_tokens": usage[0],
                "completion_tokens": usage[1],
                "total_tokens": sum(usage),
            }
        return 200, {}, body | {"model": asked.body["model"]}

    def stop(self):
        self.over.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = Asked(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status, headers, body = self.server.answer(asked)
        with contextlib.suppress(OSError):  # a test may have killed the caller
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
