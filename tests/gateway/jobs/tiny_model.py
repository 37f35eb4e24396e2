"""Writes, to each path given, a model of random weights that llama.cpp can load and run."""

import sys

import numpy
from gguf import GGUFWriter, TokenType

WIDTH = 64
CONTEXT = 2048
# No token is part of a character, so each is text on its own.
LETTERS = "\N{LOWER ONE EIGHTH BLOCK}abcdefghijklmnopqrstuvwxyz"
SPECIAL = {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL}
BYTES = {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(128)}
TOKENS = SPECIAL | BYTES | dict.fromkeys(LETTERS, TokenType.NORMAL)


def write(path: str) -> None:
    model = GGUFWriter(path, "llama")
    model.add_context_length(CONTEXT)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(WIDTH)
    model.add_block_count(1)
    model.add_head_count(2)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(list(TOKENS))
    model.add_token_types(list(TOKENS.values()))

    shapes: dict[str, tuple[int, ...]] = {"token_embd": (len(TOKENS), WIDTH)}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (WIDTH,))
    for part in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{part}"] = (WIDTH, WIDTH)
    random = numpy.random.default_rng(0)
    for name, shape in shapes.items():
        model.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(numpy.float32))

    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


for path in sys.argv[1:]:
    write(path)
