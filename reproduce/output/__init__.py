"""Turns measurements into tables, figures, verdicts and the report."""
