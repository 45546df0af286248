"""Anonymous: "Cross-State Self-Constraint for Feature Generalization in Deep Reinforcement
Learning" (ICLR 2021 submission)."""
