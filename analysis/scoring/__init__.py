"""From files, runs and sweeps to one tidy table of scores, and from it to tables and figures."""
