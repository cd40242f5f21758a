"""The estimate of a prompt that nothing has been reported for, against a real tokenizer."""

import base64
import inspect
import json
import random
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

from opencode_permits._facts import TextSize
from opencode_permits._models.tokens import tokens_in
from tests.harness.binaries import opencode
from tests.harness.hosts import V1, V2
from tests.harness.llama import LlamaServer

from .lab import lab

ROOT = Path(__file__).parents[1]


def samples(it):
    for line in (V2, V1):
        it.host(None, line).start().turn(it.model.script())
        body = it.model.exchanges[-1].body
        yield (
            f"{line.line}'s first request",
            json.dumps(body["tools"]) + body["messages"][0]["content"],
        )
    source, noise = inspect.getsource(subprocess), random.Random(0).randbytes(6000)
    yield "prose", "\n".join(topics[name] for name in ("execmodel", "objects", "import"))
    yield "Python", source
    yield (
        "Python with line numbers",
        "".join(f"{n}: {s}\n" for n, s in enumerate(source.split("\n"))),
    )
    yield "TypeScript", "".join(file.read_text() for file in sorted(ROOT.glob("plugin-js/v2/*.ts")))
    yield "package-lock.json", (ROOT / "package-lock.json").read_text()[:40_000]
    yield "base64", base64.b64encode(noise).decode()
    yield "hex", noise.hex()
    yield "numbers", "\n".join(map(str, range(100_000, 102_000)))
    yield "Chinese", "这个程序限制同时运行的任务数量。每个任务开始之前都要先取得许可。" * 50


def measured(text):
    code = f"""import {{ measure }} from "{ROOT}/plugin-js/measure.ts"
console.log(JSON.stringify(measure(await Bun.stdin.text())))"""
    argv = [opencode("v2"), "-e", code]
    return json.loads(subprocess.check_output(argv, input=text.encode(), env={"BUN_BE_BUN": "1"}))


def estimates():
    with lab() as it, LlamaServer(it.folder / "llama.log", 4096) as server:
        for name, text in samples(it):
            counted = len(server.ask("/tokenize", {"content": text})["tokens"])
            estimate = tokens_in(TextSize(**measured(text)))
            yield f"{name}: {estimate / counted:.2f}x its {counted} tokens"
