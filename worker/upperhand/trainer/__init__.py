"""The second Faust app: keeps the log in a table, and turns it into models."""
