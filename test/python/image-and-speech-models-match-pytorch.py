# Tiny models on 3 ranks: with tp_plan, and sharded along the batch, the image or time.
# REQUIRES: transformers
# RUN: %python %s %t | FileCheck %s

import diffusers
import torch
import transformers
from image_and_speech import check_inference, check_training
from pytorch_checks import randomized

config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32, 48], depths=[1, 1])
model = randomized(transformers.ResNetForImageClassification(config))
images = torch.randn(4, 3, 40, 28)
check_inference(model, "logits", ["tp"], pixel_values=images)
# CHECK: ResNetForImageClassification by tp: ok
check_training(model, 2, pixel_values=images, labels=torch.tensor([0, 1, 1, 0]))
# CHECK-NEXT: ResNetForImageClassification trained by 2: ok

sizes = {"hidden_size": 24, "num_attention_heads": 3, "intermediate_size": 30}
convolutions = {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4}
config = transformers.Wav2Vec2Config(num_hidden_layers=1, **sizes, **convolutions, **positions)
model = randomized(transformers.Wav2Vec2ForCTC(config))
check_inference(model, "logits", [1], input_values=torch.randn(2, 400))
# CHECK-NEXT: Wav2Vec2ForCTC by 1: ok

sizes = {"layers": 1, "attention_heads": 3, "ffn_dim": 40}
config = transformers.WhisperConfig(
    vocab_size=101,
    num_mel_bins=8,
    d_model=24,
    max_source_positions=20,
    decoder_start_token_id=1,
    **{f"{part}_{key}": x for part in ("encoder", "decoder") for key, x in sizes.items()},
    **{f"{token}_token_id": 0 for token in ("pad", "bos", "eos")},
)
model = randomized(transformers.WhisperForConditionalGeneration(config))
check_training(model, "tp", input_features=torch.randn(2, 8, 40), labels=torch.randint(101, (2, 5)))
# CHECK-NEXT: WhisperForConditionalGeneration trained by tp: ok


class Denoiser(diffusers.UNet2DConditionModel):
    def forward(self, sample, timestep, encoder_hidden_states):
        noise = super().forward(sample, timestep, encoder_hidden_states).sample
        return {"loss": (noise - sample).square().mean(), "noise": noise}


model = Denoiser(
    block_out_channels=(8, 16),
    down_block_types=("DownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "UpBlock2D"),
    layers_per_block=1,
    norm_num_groups=4,
    attention_head_dim=2,
    cross_attention_dim=12,
)
inputs = {"sample": torch.randn(2, 4, 14, 8), "timestep": torch.tensor([3, 500])}
inputs["encoder_hidden_states"] = torch.randn(2, 5, 12)
check_inference(randomized(model), "noise", ["tp"], **inputs)
# CHECK-NEXT: Denoiser by tp: ok
check_training(model, 2, **inputs)
# CHECK-NEXT: Denoiser trained by 2: ok
