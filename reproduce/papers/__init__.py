"""The science: each paper's figures, runs, tables, plots and claims."""
