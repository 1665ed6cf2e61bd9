# A coding agent.    Run it:  timeward run agent.yaml "Fix the failing test"
#                    Or talk: timeward chat agent.yaml
agent:
  model: claude-sonnet-5-6      # or openai:NAME; a list is a fallback order
  system: >-
    You are a careful software engineer, working in the current folder.
    Read before you edit, run the tests after you edit, and say what you changed.
  max_steps: 100
  task_timeout_ms: 1h
  max_cost_usd: 10

tools:
  bash:
    builtin: bash               # in a sandbox: it writes only this folder, and sees no credentials
    timeout: 2m                 # the model may ask for up to 30m
    # approval: {allow: ["pytest *", "git status*"], deny: ["git push*"], else: human}
  read_file: {builtin: read_file}
  write_file: {builtin: write_file}
  edit_file: {builtin: edit_file}
  search: {builtin: search}

  # A tool of your own:
  # run_tests:
  #   class: verify_medium      # 30 s, then SIGTERM; 10 s later, SIGKILL; one retry
  #   description: Run one test file.
  #   command: [pytest, -q, --, "{path}"]
  #   parameters: {path: {type: string}}
