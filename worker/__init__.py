"""Wiring: the connection, the embedded server, telemetry and the worker."""
