# REQUIRES: transformers
# RUN: %python %s %t | tee /dev/stderr | FileCheck %s

import collections

import shardc
import transformers
from pytorch_checks import build, scratch

transformers.LlamaConfig(
    hidden_size=8192,
    intermediate_size=28672,
    num_hidden_layers=80,
    num_attention_heads=64,
    num_key_value_heads=8,
    vocab_size=128256,
    max_position_embeddings=8192,
    dtype="bfloat16",
).save_pretrained(scratch("config"))
build(scratch("config"), "--no-weights", "--mesh", "tp=8", "--context", "8192", "-o", scratch())
# CHECK: model.so

# The other two are for the embedding and the next token.
plan = shardc.explain(scratch() / "model.mlir", function="decode")
print(collections.Counter(collective["kind"] for collective in plan["collectives"]))
print(f"{plan['argument_bytes'] / 1e9:.0f} GB per rank")
# CHECK-NEXT: Counter({'all_reduce': 162})
# CHECK-NEXT: 18 GB per rank
