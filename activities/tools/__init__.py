"""Tool kinds, each behind the `Runner` protocol."""
