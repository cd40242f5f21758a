"""Writes the models that llama-server and Ollama are tested with. Both have SmolLM2's tokenizer."""

import json
from pathlib import Path

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
# From a layer's name in the source to its name in a GGUF.
_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def write_blank(path, width=64):
    """One layer that adds nothing to its input, and an output that always prefers "a"."""
    import numpy

    ids = json.loads(_download("tokenizer.json"))["model"]["vocab"]
    tensors = {
        "token_embd": numpy.ones((len(ids), width)),
        "output": numpy.zeros((len(ids), width)),
    }
    tensors["output"][ids["a"]] = 1
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[name] = numpy.ones(width)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}"] = numpy.zeros((width, width))
    sizes = {"embedding_length": width, "feed_forward_length": width}
    settings = {"context_length": 2**17, "block_count": 1, "head_count": 1, **sizes}
    _write(path, settings, {f"{k}.weight": v.astype("float32") for k, v in tensors.items()})


def write_small(path):
    """SmolLM2-135M itself, in float32. With float16, our build spends 2 s on every request."""
    import numpy

    config, data = json.loads(_download("config.json")), _download("model.safetensors")
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    start = 8 + int.from_bytes(data[:8], "little")
    index, tensors = json.loads(data[8:start]), {}
    index.pop("__metadata__", None)
    for name, entry in index.items():
        first, last = (start + offset for offset in entry["data_offsets"])
        # A bfloat16 is the upper half of a float32.
        halves = numpy.frombuffer(data[first:last], "uint16").astype("uint32")
        values = (halves << 16).view("float32").reshape(entry["shape"])
        for theirs, ours in _NAMES.items():
            name = name.replace(theirs, ours)
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows of a head, and the source rotates its two halves.
            pairs = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2)
            values = pairs.reshape(values.shape)
        tensors[name] = values
    settings = {
        "context_length": config["max_position_embeddings"],
        "block_count": config["num_hidden_layers"],
        "head_count": heads["attn_q"],
        "head_count_kv": heads["attn_k"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "rope_freq_base": float(config["rope_theta"]),
    }
    _write(path, settings, tensors)


def _download(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(SOURCE, name)).read_bytes()


def _write(path, settings, tensors):
    import gguf

    tokenizer = json.loads(_download("tokenizer.json"))
    ids = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = [
        gguf.TokenType.CONTROL if id in special else gguf.TokenType.NORMAL for id in range(len(ids))
    ]
    settings |= {
        "layer_norm_rms_eps": 1e-5,
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": sorted(ids, key=ids.get),
        "token_types": kinds,
        "token_merges": tokenizer["model"]["merges"],
        "add_bos_token": False,
        "eos_token_id": ids["<|im_end|>"],
    }
    writer = gguf.GGUFWriter(path, "llama")
    for name, value in settings.items():
        getattr(writer, f"add_{name}")(value)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
