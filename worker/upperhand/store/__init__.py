"""The only code that knows Redis: the ledger, the arms and the models."""
