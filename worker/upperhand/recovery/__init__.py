"""Gets a true ledger at every start: checkpoints, a Redis that went back, rebuild, migration."""
