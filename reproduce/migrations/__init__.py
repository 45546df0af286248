"""All that knows what earlier releases stored. Nothing else does."""
