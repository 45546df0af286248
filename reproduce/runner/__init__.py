"""Plans jobs, and runs them through Snakemake on one machine or a cluster."""
