"""The Faust app that answers requests and counts feedback."""
