"""What counts: events, the judge, and the batch step that every caller shares."""
