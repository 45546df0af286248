"""What the commands print and draw: flags, the look of figures, and escaped text."""
