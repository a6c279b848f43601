"""Writing a Llama and its tokenizer as a Hugging Face directory or a GGUF file, without torch."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from tmagent.errors import require_extra
from tmagent.llama.lowering import NORM_EPSILON, ROPE_BASE, Llama
from tmagent.llama.vocabulary import END, SILENT_PREFIX, UNKNOWN, Token
from tmagent.transformer.model import Floats

_HF_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "blk": "model.layers",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def build_hf_files(llama: Llama, tokens: Sequence[Token], template: str) -> dict[str, bytes]:
    """Return the contents of each file of a Hugging Face model, with the chat `template`."""
    ids = {token.text: index for index, token in enumerate(tokens)}
    special_ids = {"bos_token_id": None, "eos_token_id": ids[END], "pad_token_id": ids[END]}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": len(tokens),
        "hidden_size": llama.width,
        "intermediate_size": llama.unit_count,
        "num_hidden_layers": llama.layer_count,
        "num_attention_heads": llama.head_count,
        "num_key_value_heads": llama.head_count,
        "head_dim": llama.head_width,
        "hidden_act": "silu",
        "max_position_embeddings": llama.context_length,
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": ROPE_BASE,
        "tie_word_embeddings": False,
        "torch_dtype": "float32",
    }
    match_exactly = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    silent_pattern = rf"\A{re.escape(SILENT_PREFIX)}.*"
    remove_silent = {"type": "Replace", "pattern": {"Regex": silent_pattern}, "content": ""}
    documents = {
        "config.json": config | special_ids,
        "generation_config.json": special_ids | {"max_new_tokens": llama.context_length},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {
                    "id": index,
                    "content": token.text,
                    "special": token.type == "special",
                    **match_exactly,
                }
                for index, token in enumerate(tokens)
                if token.type in ("prompt", "special")
            ],
            "model": {"type": "BPE", "vocab": ids, "merges": [], "unk_token": UNKNOWN},
            "decoder": {"type": "Sequence", "decoders": [remove_silent, {"type": "Fuse"}]},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": END,
            "pad_token": END,
            "unk_token": UNKNOWN,
            "clean_up_tokenization_spaces": False,
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": llama.context_length,
        },
    }
    files = {name: json.dumps(content, indent=1).encode() for name, content in documents.items()}
    files["chat_template.jinja"] = template.encode()
    files["model.safetensors"] = safetensors.numpy.save(_convert_tensors(llama), {"format": "pt"})
    return files


def _convert_tensors(llama: Llama) -> dict[str, Floats]:
    """Return the tensors with the names and the row order that transformers expects."""
    tensors = {}
    for name, tensor in llama.tensors.items():
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # A rotary pair is two adjacent rows in GGUF, and a row in each half in transformers.
            pairs = tensor.reshape(llama.head_count, -1, 2, llama.width)
            tensor = pairs.swapaxes(1, 2).reshape(tensor.shape)
        parts = (_HF_NAMES.get(part, part) for part in name.split("."))
        tensors[".".join(parts)] = np.ascontiguousarray(tensor)
    return tensors


def write_gguf(path: Path, name: str, llama: Llama, tokens: Sequence[Token], template: str) -> None:
    """Write `llama`, its `tokens` and its chat `template` to `path`, as the model `name`."""
    with require_extra("gguf", "gguf"):
        from gguf import GGUFWriter, LlamaFileType, TokenType

    types = {
        "prompt": TokenType.USER_DEFINED,
        "reply": TokenType.NORMAL,
        "silent": TokenType.UNUSED,
        "special": TokenType.CONTROL,
        "byte": TokenType.BYTE,
    }
    texts = [token.text for token in tokens]
    writer = GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_file_type(LlamaFileType.ALL_F32)
    writer.add_vocab_size(len(tokens))
    writer.add_context_length(llama.context_length)
    writer.add_embedding_length(llama.width)
    writer.add_feed_forward_length(llama.unit_count)
    writer.add_block_count(llama.layer_count)
    writer.add_head_count(llama.head_count)
    writer.add_head_count_kv(llama.head_count)
    writer.add_key_length(llama.head_width)
    writer.add_value_length(llama.head_width)
    writer.add_rope_dimension_count(llama.head_width)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_layer_norm_rms_eps(NORM_EPSILON)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(texts)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([types[token.type] for token in tokens])
    writer.add_unk_token_id(texts.index(UNKNOWN))
    writer.add_bos_token_id(texts.index(END))
    writer.add_eos_token_id(texts.index(END))
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(template)
    for tensor_name, tensor in llama.tensors.items():
        writer.add_tensor(tensor_name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
