"""Turns the records of the input topics into checked messages."""
