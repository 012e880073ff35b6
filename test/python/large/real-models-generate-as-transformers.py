# REQUIRES: transformers
# RUN: rm -rf %t && mkdir -p %t
# RUN: %cc %root/examples/generate.c -lshardc-runtime -o %t/generate
# RUN: %python %s %t | tee /dev/stderr | FileCheck %s

import torch
import transformers
from pytorch_checks import build, check_generation, greedy_tokens, scratch

for name in ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"):
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "A compiler is a program that"
    ).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    build(name, "--mesh", "tp=2", "--dtype", "float32", "-o", scratch(name))
    wanted = greedy_tokens(model, prompt, 32)
    check_generation(scratch() / "generate", scratch(name), prompt, wanted, [1, 2, 4, 7])

# CHECK: gpt2/model.so
# CHECK-NEXT: tp=1: the same 32 tokens, share 1.00
# CHECK-NEXT: tp=2: the same 32 tokens, share 0.50
# CHECK-NEXT: tp=4: the same 32 tokens, share 0.2
# CHECK-NEXT: tp=7: the same 32 tokens, share 0.1
# CHECK-NEXT: SmolLM2-135M-Instruct/model.so
# CHECK-NEXT: tp=1: the same 32 tokens, share 1.00
# CHECK-NEXT: tp=2: the same 32 tokens, share 0.5
# CHECK-NEXT: tp=4: the same 32 tokens, share 0.2
# CHECK-NEXT: tp=7: the same 32 tokens, share 0.2
