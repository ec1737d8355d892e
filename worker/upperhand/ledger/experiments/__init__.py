"""The experiments as they are served, and how they begin, change and end."""
