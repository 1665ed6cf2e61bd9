# A coding agent, and a small project whose tests hang.
#   timeward run agent.yaml "Make the tests pass"
agent:
  name: coder
  system: You repair the project in the current folder. Its tests run with `python -m pytest`.
  workspace: project

tools:
  bash: {builtin: bash, timeout: 10s}
  read_file: {builtin: read_file}
  edit_file: {builtin: edit_file}
  search: {builtin: search}
