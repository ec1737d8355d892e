"""The control topic: its records, its follower and its writer."""
