"""Requests and streamed responses in the OpenAI chat, OpenAI Responses and Anthropic protocols."""

import json
import re
import time

MARK = re.compile(r"script-(\d+)-mark")


class Exchange:
    """One OpenAI chat request and its response.

    A step that is a function is given one, to answer itself.
    """

    def __init__(self, handler, raw):
        self.handler = handler
        self.path, self.headers = handler.path, handler.headers
        self.raw, self.body = raw, json.loads(raw)
        self.began, self.ended = time.time(), float("inf")
        self.status, self.reply_headers = None, {}
        self.usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 5}
        self.is_title = bool(re.search("You are a title generator|You name conversations", raw))
        self.script, self.step = self._place()

    def turns(self):
        """(role, text) for each message."""
        return [(message["role"], json.dumps(message)) for message in self.body["messages"]]

    def _place(self):
        script, step = None, 0
        for role, text in self.turns():
            if role == "user" and (marks := MARK.findall(text)):
                script, step = int(marks[-1]), 0
            step += role == "assistant"
        return None if self.is_title else script, step

    def begin(self, status=200, kind="text/event-stream"):
        if self.status is None:
            self.status = status
            self.handler.send_response(status)
            self.handler.send_header("Content-Type", kind)
            for name, value in self.reply_headers.items():
                self.handler.send_header(name, value)
            self.handler.end_headers()

    def send(self, data, event=None):
        self.begin()
        text = data if isinstance(data, str) else json.dumps(data)
        self.handler.wfile.write((f"event: {event}\n" * bool(event) + f"data: {text}\n\n").encode())

    def delta(self, delta, finish=None, **more):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        self.send({"id": "1", "object": "chat.completion.chunk", "choices": [choice], **more})

    def calls(self, calls):
        for index, (name, arguments, *id) in enumerate(calls):
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": index, "id": id[0] if id else f"call_{index}", "type": "function"}
            self.delta({"tool_calls": [{**call, "function": function}]})

    def answer(self, reply):
        """`reply` is text, or a list of (tool, arguments[, id])."""
        if isinstance(reply, str):
            self.delta({"role": "assistant", "content": reply})
        else:
            self.calls(reply)
        self.ended = time.time()  # before the last bytes, which let the client move on
        self.delta({}, "stop" if isinstance(reply, str) else "tool_calls", usage=self.usage)
        self.send("[DONE]")

    def refuse(self, status, error):
        self.reply(status, {"error": error})

    def reply(self, status, body, headers=()):
        self.ended = time.time()
        self.reply_headers |= dict(headers)
        self.begin(status, "application/json")
        self.handler.wfile.write(json.dumps(body).encode() if body else b"")


class AnthropicExchange(Exchange):
    def event(self, type, **fields):
        self.send({"type": type, **fields}, type)

    def open(self):
        if self.status is None:
            usage = {"input_tokens": len(self.raw) // 4, "output_tokens": 1} | self.usage
            self.event("message_start", message={"id": "1", "role": "assistant", "usage": usage})

    def block(self, index, start, delta):
        self.open()
        self.event("content_block_start", index=index, content_block=start)
        self.event("content_block_delta", index=index, delta=delta)
        self.event("content_block_stop", index=index)

    def calls(self, calls):
        for index, (name, arguments) in enumerate(calls):
            start = {
                "type": "tool_use",
                "id": f"call_{self.step}_{index}",
                "name": name,
                "input": {},
            }
            self.block(
                index, start, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
            )

    def answer(self, reply):
        if isinstance(reply, str):
            self.block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": reply})
        else:
            self.calls(reply)
        self.ended = time.time()
        reason = "end_turn" if isinstance(reply, str) else "tool_use"
        self.event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 5})
        self.event("message_stop")


class ResponsesExchange(Exchange):
    event = AnthropicExchange.event

    def turns(self):
        role = {"function_call": "assistant"}
        items = self.body["input"]
        return [(item.get("role") or role.get(item["type"]), json.dumps(item)) for item in items]

    def answer(self, reply):
        response = {"id": "r", "model": "m", "created_at": 1, "tools": self.body.get("tools", [])}
        self.event("response.created", response=response)
        if isinstance(reply, str):
            item = {"type": "message", "id": "m", "role": "assistant"}
            self.event("response.output_item.added", output_index=0, item=item)
            self.event("response.output_text.delta", item_id="m", output_index=0, delta=reply)
            self.event("response.output_item.done", output_index=0, item=item)
        for index, (name, arguments) in enumerate([] if isinstance(reply, str) else reply):
            ids = {"id": f"fc_{index}", "call_id": f"call_{index}"}
            item = {
                "type": "function_call",
                **ids,
                "name": name,
                "arguments": json.dumps(arguments),
            }
            self.event(
                "response.output_item.added", output_index=index, item=item | {"arguments": ""}
            )
            self.event("response.output_item.done", output_index=index, item=item)
        self.ended = time.time()
        usage = {"input_tokens": len(self.raw) // 4, "output_tokens": 5}
        self.event("response.completed", response=response | {"usage": usage})


def exchange_for(path):
    kinds = {"messages": AnthropicExchange, "responses": ResponsesExchange}
    return kinds.get(path.partition("?")[0].rpartition("/")[2], Exchange)
