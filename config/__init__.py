"""An agent's definition, from a file or from `@tool` functions."""
