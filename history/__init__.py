"""Reading runs back from Temporal's events."""
