"""`Agent` and the handle of a run."""
