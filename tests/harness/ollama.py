"""A real Ollama, with the blank model under two names. `llama.py` installs it."""

import os
import subprocess
from contextlib import suppress

import psutil

from .binaries import CACHE
from .hosts import free_port
from .llama import MODEL
from .wait import until

PROGRAM = CACHE / "ollama/bin/ollama"
# Ollama refuses tools to a model whose template has no place for them.
_TEMPLATE = (
    "{{ .Tools }}{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}"
    '{{ range .ToolCalls }}{"name": "{{ .Function.Name }}"}{{ end }}<|im_end|>\n'
    "{{ end }}<|im_start|>assistant\n"
)
_MODELFILE = f'FROM ./weights.gguf\nTEMPLATE """{_TEMPLATE}"""\nPARAMETER num_thread 1\n'


class Ollama:
    def __init__(self, folder, **settings):
        """`settings` are its variables, without "OLLAMA_"."""
        self.port, self.log = free_port(), folder / "ollama.log"
        self.url = f"http://127.0.0.1:{self.port}/v1"
        settings = {"HOST": f"127.0.0.1:{self.port}", "NO_CLOUD": 1, **settings}
        env = {f"OLLAMA_{name}": str(value) for name, value in settings.items()}
        env |= {"HOME": str(folder), "PATH": os.environ["PATH"]}
        with self.log.open("w") as output:
            self._process = psutil.Popen([PROGRAM, "serve"], env=env, stdout=output, stderr=output)
        until(lambda: "Listening on" in self.log.read_text(), 60, what=self.log.read_text)
        weights = MODEL.read_bytes()
        (folder / "Modelfile").write_text(_MODELFILE)
        # Ollama takes two names for the same weights as one model, so the last weight differs.
        for name, content in (("m", weights), ("other", weights[:-4] + b"\0\0\0\1")):
            (folder / "weights.gguf").write_bytes(content)
            create = [PROGRAM, "create", name, "-f", folder / "Modelfile"]
            subprocess.run(create, env=env, check=True, capture_output=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self._process.children(recursive=True), self._process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()

    def loads(self):
        """How often it has loaded a model, by its own log."""
        return self.log.read_text().count("Operation:commit")
