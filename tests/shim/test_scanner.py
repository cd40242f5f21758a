"""What the shim reads out of a model's response."""

import json
import struct
from pathlib import Path

import pytest

from tests.harness.bun import SHIM, run_on_bun

HERE = Path(__file__).parent
ERROR = {"message": "Context size has been exceeded…"}
USAGE = {"input_tokens": 70, "input_tokens_details": {"cached_tokens": 50}}
LOOKALIKE = {"error": {"type": "string"}, "usage": {"input_tokens": 999}, "max_tokens": 999}
ECHO = {"instructions": "x" * 2000, "tools": [{"parameters": {"properties": LOOKALIKE}}]}
TEXT = {"choices": [{"delta": {"content": json.dumps(LOOKALIKE)}}]}


@pytest.fixture
def scan(tmp_path):
    def scan(body, status=200, headers=()):
        response = {"status": status, "headers": dict(headers)}
        body = body if isinstance(body, bytes) else body.encode()
        given = json.dumps({"response": response, "body": body.hex()})
        whole, split = run_on_bun(HERE / "scan.js", SHIM, home=tmp_path, given=given)
        assert whole == split
        return whole

    return scan


def data(*frames):
    return "".join(f"data: {json.dumps(frame)}\n\n" for frame in frames)


ANSWERS = {
    "chat": data(TEXT, {"choices": [], "usage": USAGE}) + "data: [DONE]\n\n",
    "responses": data(
        {"type": "response.created", "response": ECHO | {"error": None, "usage": None}},
        {"type": "response.completed", "response": ECHO | {"error": None, "usage": USAGE}},
    ),
    "anthropic": data(
        {"type": "message_start", "message": {"usage": USAGE}},
        {"type": "content_block_start", "content_block": {"input": LOOKALIKE}},
        {"type": "message_delta", "usage": {"input_tokens": 0}},
    ),
    "usage in a choice": data({"choices": [{"usage": USAGE}]}),
    "plain": json.dumps(ECHO | {"usage": USAGE}, indent=2),
}
FAILURES = {
    "chat": data(TEXT, {"error": ERROR}),
    "chat, cut short": data(TEXT, {"error": ERROR}).rstrip(),
    "in a choice": data({"choices": [{"error": ERROR}]}),
    "responses": data({"type": "error", **ERROR}),
    "response.failed": data({"type": "response.failed", "response": ECHO | {"error": ERROR}}),
    "anthropic": "event: error\n" + data({"type": "error", "error": ERROR}),
    "event of text": f"event: error\r\ndata: {ERROR['message']}\r\n\r\n" + data(TEXT),
    "error field": data(TEXT) + f"error: {json.dumps(ERROR)}\n\n",
    "bare line": data(TEXT) + json.dumps({"error": ERROR}),
    "plain": json.dumps({"error": ERROR}, indent=2),
    "plain list": json.dumps([{"error": ERROR}], indent=2),
    "plain lines": json.dumps(TEXT) + "\n" + json.dumps({"error": ERROR["message"]}),
}


@pytest.mark.parametrize("shape", ANSWERS)
def test_only_usage_is_counted_and_a_schema_is_no_error(scan, shape):
    assert scan(ANSWERS[shape]) == {"usage": {"input_tokens": 70, "cached_tokens": 50}}


@pytest.mark.parametrize("shape", FAILURES)
def test_an_error_under_status_200_is_found(scan, shape):
    assert "Context size has been exceeded" in scan(FAILURES[shape])["error"]


def test_under_an_error_status_the_body_is_the_error(scan):
    assert scan("é" * 5000, 500) == {"usage": {}, "error": "é" * 4000, "status": 500, "headers": {}}


def test_a_tool_call_is_noticed_and_talk_of_one_is_not(scan):
    call = {"choices": [{"delta": {"tool_calls": [{"index": 0}]}}]}
    talk = {"choices": [{"delta": {"content": json.dumps(call), "tool_calls": []}}]}
    assert [scan(data(frame)).get("callsTools") for frame in (call, talk)] == [True, None]


def test_geminis_usage(scan):
    usage = {"promptTokenCount": 70, "candidatesTokenCount": 5}
    assert scan(data({"candidates": [], "usageMetadata": usage})) == {"usage": usage}


def test_bedrocks_usage_and_exceptions(scan):
    def frame(kind, payload):
        headers, payload = b"\x0b:event-type\x07\x00\x08" + kind, json.dumps(payload).encode()
        prelude = struct.pack(">III", 16 + len(headers) + len(payload), len(headers), 0)
        return prelude + headers + payload + b"\xff\n\xff\n"

    usage = {"inputTokens": 70, "outputTokens": 5}
    body = frame(b"contentBlockDelta", {"delta": {"text": "é"}}) + frame(
        b"metadata", {"usage": usage}
    )
    headers = {"content-type": "application/vnd.amazon.eventstream"}
    assert scan(body, headers=headers) == {"usage": usage}
    throttled = scan(frame(b"throttlingException", {"message": "Slow"}), headers=headers)
    assert throttled["error"] == 'throttlingException {"message": "Slow"}'


def test_only_headers_that_tell_of_quotas_are_passed_on(scan):
    headers = {"Retry-After": "3", "x-ratelimit-limit-tokens": "9", "Set-Cookie": "s", "x-org": "o"}
    headers |= {"x-codex-primary-used-percent": "7", "x-codex-turn-state": "secret"}
    passed = scan("", 429, headers)["headers"]
    assert set(passed) == {
        "retry-after",
        "x-ratelimit-limit-tokens",
        "x-codex-primary-used-percent",
    }
