"""Guillet, Wilson, Aguilar-Melchor and Rachelson: "Neural Distillation as a State Representation
Bottleneck in Reinforcement Learning" (CoLLAs 2022)."""

from reproduce._distill import (
    controls,
    pendulum_figures,
    pendulum_tables,
    pixel_figures,
    pixel_tables,
)

TARGETS = [
    *pendulum_tables.TARGETS,
    *pendulum_figures.TARGETS,
    *pixel_tables.TARGETS,
    *pixel_figures.TARGETS,
    *controls.TARGETS,
]
