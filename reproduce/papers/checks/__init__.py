"""Evidence that this code learns. No paper has these targets."""
