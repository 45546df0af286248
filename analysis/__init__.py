"""Measurements. Each works on arrays or a plain `torch.nn.Module`, and has a command line."""
