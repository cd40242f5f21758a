"""A real llama-server with a real tokenizer and a model that weighs next to nothing.

`python -m tests.harness.llama` installs both into .cache/, and needs micromamba.
"""

import json
import subprocess
from contextlib import suppress
from http.client import HTTPConnection

import psutil

from .binaries import CACHE
from .hosts import free_port
from .wait import until

SERVER = CACHE / "llama/bin/llama-server"
MODEL = CACHE / "blank.gguf"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# As real models' templates do, and the default does not, this puts the tools in the prompt.
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def install():
    if not SERVER.exists():
        create = ["micromamba", "create", "-qy", "-p", CACHE / "llama", "-c", "conda-forge"]
        subprocess.run([*create, "llama.cpp=*=cpu*"], check=True)
    if not MODEL.exists():
        write_model()


def write_model(width=64):
    """One layer that adds nothing to its input, and an output that always prefers "a"."""
    import gguf
    import numpy
    from huggingface_hub import hf_hub_download

    with open(hf_hub_download(TOKENIZER, "tokenizer.json"), "rb") as file:  # noqa: PTH123
        tokenizer = json.load(file)
    ids = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = [
        gguf.TokenType.CONTROL if id in special else gguf.TokenType.NORMAL for id in range(len(ids))
    ]

    writer = gguf.GGUFWriter(MODEL, "llama")
    settings = {
        "context_length": 2**17,
        "block_count": 1,
        "head_count": 1,
        "embedding_length": width,
        "feed_forward_length": width,
        "layer_norm_rms_eps": 1e-5,
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": sorted(ids, key=ids.get),
        "token_types": kinds,
        "token_merges": tokenizer["model"]["merges"],
        "add_bos_token": False,
        "eos_token_id": ids["<|im_end|>"],
    }
    for name, value in settings.items():
        getattr(writer, f"add_{name}")(value)

    tensors = {
        "token_embd": numpy.ones((len(ids), width)),
        "output": numpy.zeros((len(ids), width)),
    }
    tensors["output"][ids["a"]] = 1
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[name] = numpy.ones(width)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}"] = numpy.zeros((width, width))
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values.astype("float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaServer:
    def __init__(self, log, context, cache="--kv-unified", models=None):
        """With `models`, a folder of them, it is a router."""
        self.port, self.log = free_port(), log
        self.url = f"http://127.0.0.1:{self.port}/v1"
        argv = [SERVER, *(["--models-dir", models] if models else ["-m", MODEL])]
        argv += ["--port", self.port, "--host", "127.0.0.1", "--offline", "-t", 1]
        argv += [cache, "-np", 4, "-c", context, "--jinja", "--chat-template", TEMPLATE]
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
