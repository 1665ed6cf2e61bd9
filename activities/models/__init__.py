"""Model providers, each behind the `Provider` protocol."""
