"""What the commands do to a deployment, one file an operation."""
