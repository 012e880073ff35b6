"""The PyTorch front end: `torch.export` graphs to `spmd` IR."""
