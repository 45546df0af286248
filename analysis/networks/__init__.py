"""Rebuilds trained networks, and runs anyone's `torch.nn.Module`."""
