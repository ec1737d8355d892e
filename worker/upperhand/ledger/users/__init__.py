"""What the ledger knows of users: sticky arms, rewards by user, and erasure."""
