"""Process supervision: the worker asks a nursery for supervisors, and each owns one call's process tree."""
