"""Many tasks for one agent: `timeward batch` and `Agent.map`."""
