"""An experiment's model as a whole: a factorization, a context model, or both."""
