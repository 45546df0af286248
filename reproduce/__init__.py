"""Says which runs and measurements make each table and figure, runs them, and draws the result."""
