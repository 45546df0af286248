"""Other losses, a screen each. A method imports one script, and gives it its own."""
