"""Values and pure rules. No I/O and no Temporal."""
