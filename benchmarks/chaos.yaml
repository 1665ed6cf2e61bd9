# Each write notes its start in the ledger, which is the judge.
agent: {name: chaos}
defaults: {timeout: 5s, grace_timeout_ms: 300, heartbeat_timeout_ms: 2s, max_retries: 2}
classes:
  model: {heartbeat_timeout_ms: 2s, stall_timeout_ms: 2s}
tools:
  write:
    command: [sh, -c, 'echo "$TIMEWARD_RUN_ID $1" >> ledger; sleep 0.5', --, "{step}"]
    parameters: {step: {type: integer}}
  hang:
    command: [sh, -c, 'echo "$TIMEWARD_RUN_ID $1" | tee -a ledger; trap "" TERM; sleep 300', --, "{step}"]
    parameters: {step: {type: integer}}
    timeout: 1s
  leak:
    command: [sh, -c, 'echo "$TIMEWARD_RUN_ID $1" >> ledger; env -i setsid sleep 300 &', --, "{step}"]
    parameters: {step: {type: integer}}
  flood: {command: "yes", effect: read, timeout: 500ms, max_retries: 0}
  read: {command: date, effect: read}
