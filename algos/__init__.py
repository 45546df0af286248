"""Training scripts. Each file stands alone and can be copied out."""
