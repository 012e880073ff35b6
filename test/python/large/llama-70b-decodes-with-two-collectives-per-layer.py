# REQUIRES: transformers
# RUN: %python %s %t | tee /dev/stderr | FileCheck %s

import collections
import re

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

collectives = shardc.explain(scratch() / "model.mlir", function="decode")["collectives"]
layers = collections.Counter(
    re.findall(r"layers\.(\d+)", " ".join(c["location"] for c in collectives))
)
print(len(layers), "layers, each with", set(layers.values()), "of", len(collectives), "collectives")
# CHECK-NEXT: 80 layers, each with {2} of 162 collectives
