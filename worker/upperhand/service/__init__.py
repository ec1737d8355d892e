"""Puts each role together with its HTTP server, and runs the processes."""
