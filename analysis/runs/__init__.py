"""What a run logged, which code trained it, and playing its tasks again."""
