# Each model runs on 3 ranks with tp_plan, sharded by samples, and along the image or time.
# REQUIRES: transformers
# RUN: %python %s %t | tee /dev/stderr | FileCheck %s

import diffusers
import torch
import transformers
from image_and_speech import check_inference
from pytorch_checks import randomized

model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
check_inference(model, "logits", ["tp", 0, 2], pixel_values=torch.randn(2, 3, 224, 224))
# CHECK-COUNT-3: ResNetForImageClassification by {{.*}}: ok

model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
check_inference(model, "logits", ["tp", 0, 1], input_values=torch.randn(2, 16000))
# CHECK-COUNT-3: Wav2Vec2ForCTC by {{.*}}: ok

model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
inputs = {
    "input_features": torch.randn(2, 80, 3000),
    "decoder_input_ids": torch.randint(50000, (2, 7)),
}
check_inference(model, "logits", ["tp", 0, 2], **inputs)
# CHECK-COUNT-3: WhisperForConditionalGeneration by {{.*}}: ok

sizes = {"block_out_channels": (32, 64), "layers_per_block": 1}
inputs = {"sample": torch.randn(2, 4, 32, 32), "timestep": torch.tensor([3, 500])}
model = diffusers.UNet2DModel(
    in_channels=4,
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    **sizes,
)
check_inference(randomized(model), "sample", ["tp", 0, 2], **inputs)
# CHECK-COUNT-3: UNet2DModel by {{.*}}: ok

model = diffusers.UNet2DConditionModel(
    down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    cross_attention_dim=48,
    **sizes,
)
inputs["encoder_hidden_states"] = torch.randn(2, 11, 48)
check_inference(randomized(model), "sample", ["tp", 0, 2], **inputs)
# CHECK-COUNT-3: UNet2DConditionModel by {{.*}}: ok
