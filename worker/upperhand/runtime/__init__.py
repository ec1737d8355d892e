"""What every part of a process needs: errors, limits, the clock, health, logging and tasks."""
