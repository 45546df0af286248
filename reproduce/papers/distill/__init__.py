"""Guillet, Wilson, Aguilar-Melchor and Rachelson: "Neural Distillation as a State Representation
Bottleneck in Reinforcement Learning" (CoLLAs 2022)."""
