# A coding agent for a night's work.
#   Run it:    timeward run agent.yaml "Fix the failing test"      (add --detach to leave it alone)
#   Or talk:   timeward chat agent.yaml
agent:
  model: claude-sonnet-5-6      # or openai:NAME; a list is a fallback order
  system: >-
    You are a careful software engineer, and may be working while nobody watches.
    Read before you edit, run the tests after you edit, and end by saying what you changed and what is left.
  instructions: [AGENTS.md]     # read if it is there
  # skills: [.agents/skills]
  max_steps: 500
  task_timeout_ms: 8h           # waiting is free
  max_cost_usd: 25
  # done_when: tests            # the run cannot end until this tool succeeds
  # on_end: tell_me

tools:
  bash:
    builtin: bash               # in a sandbox: it writes only this folder, and sees no credentials
    timeout: 2m                 # the model may ask for up to 30m
    # approval: {allow: ["pytest *", "git status*"], deny: ["git push*"], else: human}
  read_file: {builtin: read_file}
  write_file: {builtin: write_file}
  edit_file: {builtin: edit_file}
  search: {builtin: search}
  wait: {builtin: wait}
  ask: {builtin: ask, timeout: 1h}   # with no answer by then, it goes on

  # tests: {command: [pytest, -q], timeout: 10m, hidden: true}
  # tell_me: {http: {method: POST, url: "${CHAT_WEBHOOK}", json: {text: "{message}"}}, parameters: {message: {}}, hidden: true}
