"""Drafts an arm or a slate for each request, and ranks arms."""
