"""Anonymous: "Cross-State Self-Constraint for Feature Generalization in Deep Reinforcement
Learning" (ICLR 2021 submission)."""

from reproduce._cssc import controls, figures, settings, tables

TARGETS = [*tables.TARGETS, *settings.TARGETS, *figures.TARGETS, *controls.TARGETS]
