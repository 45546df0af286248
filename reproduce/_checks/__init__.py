"""Evidence that this code learns. No paper has these targets."""

from reproduce._checks import baselines, learning

TARGETS = [*learning.TARGETS, *baselines.TARGETS]
