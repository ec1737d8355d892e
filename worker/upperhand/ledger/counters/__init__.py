"""The counters: their journal in Redis, and each process's mirror of them."""
