"""A real llama-server with a real tokenizer and a model that weighs next to nothing.

`python -m tests.harness.llama` installs both into .cache/, with Ollama, and needs micromamba.
With `--small` it adds a real small model, for benchmarks.
"""

import json
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPConnection

import psutil

from .binaries import CACHE
from .gguf_files import write_blank, write_small
from .hosts import free_port
from .wait import until

SERVER = CACHE / "llama/bin/llama-server"
MODEL = CACHE / "blank.gguf"
SMALL_MODEL = CACHE / "small.gguf"
# As real models' templates do, and the default does not, this puts the tools in the prompt.
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def install():
    for name, package in (("llama", "llama.cpp"), ("ollama", "ollama")):
        if not (CACHE / name / "bin").exists():
            create = ["micromamba", "create", "-qy", "-p", CACHE / name, "-c", "conda-forge"]
            subprocess.run([*create, f"{package}=*=cpu*"], check=True)
    if not MODEL.exists():
        write_blank(MODEL)


class LlamaServer:
    def __init__(self, log, context, *flags, slots=4, model=MODEL, models=None):
        """With `models`, a folder of them, it is a router."""
        self.port, self.log = free_port(), log
        self.url = f"http://127.0.0.1:{self.port}/v1"
        argv = [SERVER, *(["--models-dir", models] if models else ["-m", model])]
        argv += ["--port", self.port, "--host", "127.0.0.1", "--offline", "-t", 1]
        argv += ["-np", slots, "-c", context, "--jinja", "--chat-template", TEMPLATE]
        argv += flags or ["--kv-unified"]
        with log.open("w") as output:
            self._process = subprocess.Popen(list(map(str, argv)), stdout=output, stderr=output)

        def healthy():
            with suppress(OSError):
                return self.ask("/health").get("status") == "ok"

        until(healthy, 60, what=log.read_text)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*psutil.Process(self._process.pid).children(), self._process):
            process.kill()
        self._process.wait()

    def ask(self, path, body=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body))
        return json.load(connection.getresponse())

    def overflows(self):
        return self.log.read_text().count("error: Context size has been exceeded")

    def peak_by_log(self):
        """The most slots that were at work at once, by the server's own log."""
        busy = most = 0
        for line in self.log.read_text().splitlines():
            busy += ("processing task" in line) - ("stop processing" in line)
            most = max(most, busy)
        return most


if __name__ == "__main__":
    install()
    if "--small" in sys.argv and not SMALL_MODEL.exists():
        write_small(SMALL_MODEL)
