"""Reads the ledger and the log for people."""
