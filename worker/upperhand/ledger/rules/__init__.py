"""The events, the judge that gives its verdicts on them, and what those count for."""
