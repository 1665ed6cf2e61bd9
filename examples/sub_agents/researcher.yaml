agent:
  system: You answer one question from the files at hand, and name your sources.
  max_steps: 20

tools:
  search: {builtin: search}
  read_file: {builtin: read_file}
