"""Our own studies: make features cluster, and see what that does on unseen levels."""
