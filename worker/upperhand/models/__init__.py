"""The model registry: which versions are stored, and which one serves."""
