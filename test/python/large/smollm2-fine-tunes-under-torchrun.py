# REQUIRES: transformers
# RUN: rm -rf %t && %python %s %t
# RUN: env GLOO_SOCKET_IFNAME=lo %python -m torch.distributed.run --master-addr 127.0.0.1 \
# RUN:   --nproc-per-node 4 --local-ranks-filter 0 --tee 1 %s %t | tee /dev/stderr | FileCheck %s

import fine_tuning
import torch
import torch.distributed as dist
import transformers
from parallel_checks import train
from pytorch_checks import scratch

NAME, RATE = "HuggingFaceTB/SmolLM2-135M-Instruct", 1e-4
TEXT = "A compiler is a program that translates code from one language into another. "

model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).train()
tokens = transformers.AutoTokenizer.from_pretrained(NAME)(20 * TEXT, return_tensors="pt").input_ids
batches = tokens[0, :256].view(4, 4, 16)
if dist.is_torchelastic_launched():
    dist.init_process_group("gloo")
    fine_tuning.check(model, batches, RATE, torch.load(scratch() / "losses.pt"))
    dist.destroy_process_group()
else:
    torch.save(train(model, fine_tuning.adamw(model, RATE), batches), scratch() / "losses.pt")
# CHECK: no more than FSDP2: True
# CHECK-NEXT: losses: ok
# CHECK-NEXT: resumed: ok
