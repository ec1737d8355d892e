"""Files of past outcomes, in and out."""
