"""Small models of transformers' families with experts."""

import transformers
from pytorch_checks import randomized

COMMON = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_experts_per_tok": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
ROUTED = {"n_routed_experts": 8, "moe_intermediate_size": 24, "first_k_dense_replace": 0}
FAMILIES = {
    "mixtral": {"num_local_experts": 5},
    "qwen2_moe": {
        "num_experts": 6,
        "moe_intermediate_size": 24,
        "shared_expert_intermediate_size": 8,
    },
    "qwen3_moe": {"num_experts": 6, "moe_intermediate_size": 24, "norm_topk_prob": True},
    "olmoe": {"num_experts": 6},
    "gpt_oss": {"num_local_experts": 6, "head_dim": 8},
    "granitemoe": {"num_local_experts": 6},
    "deepseek_v3": ROUTED | {"n_group": 2, "topk_group": 1, "kv_lora_rank": 8, "q_lora_rank": 8},
    "glm4_moe": ROUTED | {"head_dim": 8},
    "llama4_text": {"num_local_experts": 6, "intermediate_size_mlp": 24, "head_dim": 8},
}


def tiny(family, **options):
    config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES[family] | options)
    return randomized(transformers.AutoModelForCausalLM.from_config(config))
