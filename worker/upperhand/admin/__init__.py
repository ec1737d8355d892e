"""Changes that people make to a running service: arms, models and erasures."""
