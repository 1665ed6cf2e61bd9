"""Deterministic orchestration: the loop, a call's attempts, a dead letter."""
