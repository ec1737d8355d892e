"""Brings a ledger of format 1 into the present format. No other code knows format 1."""
