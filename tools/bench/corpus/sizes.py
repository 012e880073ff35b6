"""The programs of programs.py at other sizes and on other meshes."""

from dataclasses import replace

from jax.sharding import PartitionSpec as P

from .programs import (
    FUSED,
    GROUPED,
    SMALL,
    Decoder,
    decode,
    experts,
    reshard,
    softmax,
    tied_vocab,
    train,
)

NARROW = Decoder(layers=2, width=96, heads=12, kv_heads=6, hidden=384, vocab=1536)
WIDE = Decoder(layers=1, width=1024, heads=8, kv_heads=8, hidden=2048, vocab=2048)

SIZES = {
    "softmax_short_rows": softmax(2, 4096, 16),
    "tied_small_vocab": tied_vocab(8, 2048, 512, 512),
    "train_tp2": train(SMALL, {"tp": 2}, 2, 64),
    "train_dp": train(NARROW, {"dp": 8}, 8, 64),
    "train_wide": train(WIDE, {"dp": 4, "tp": 2}, 4, 32),
    "train_deep": train(replace(NARROW, layers=6), {"dp": 2, "tp": 3}, 4, 64, fsdp=True),
    "train_few_tokens": train(Decoder(2, 512, 8, 4, 1536, 4096), {"dp": 4}, 4, 8, fsdp=True),
    "train_long": train(NARROW, {"dp": 2, "cp": 3}, 2, 768, fsdp=True),
    "train_fused_grouped": train(replace(FUSED, kv_heads=2), {"dp": 2, "tp": 4}, 4, 64),
    "decode_batch": decode(GROUPED, 4, 8, 256, P("tp")),
    "decode_one": decode(SMALL, 2, 1, 128, P(None, None, "tp")),
    "decode_one_long": decode(NARROW, 3, 1, 3072, P(None, "tp")),
    "experts_many": experts(8, 64, 128, 16),
    "reshard_gather": reshard({"x": 3, "y": 2}, (384, 384), P("x", "y"), P(None, "x")),
}

# To compile only.
LARGE_SIZES = {
    "train_1b_tp": train(Decoder(8, 2048, 32, 8, 8192, 128256), {"dp": 2, "tp": 4}, 8, 2048),
    "train_1b_fsdp": train(Decoder(8, 2048, 16, 16, 5632, 32000), {"dp": 16}, 32, 1024, fsdp=True),
    "decode_8b": decode(Decoder(8, 4096, 32, 8, 14336, 128256), 8, 32, 8192, P(None, None, "tp")),
}
