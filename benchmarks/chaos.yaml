# Each write notes its start in the ledger, which is the judge. A deploy changes `description` and `guarded`.
agent: {name: chaos}
defaults: {timeout: 5s, grace_timeout_ms: 300, heartbeat_timeout_ms: 2s, max_retries: 2}
classes:
  model: {heartbeat_timeout_ms: 2s, stall_timeout_ms: 2s}
tools:
  write:
    command: [sh, -c, 'echo "$TIMEWARD_RUN_ID $1" >> ledger; sleep 0.5', --, "{step}"]
    parameters: &step {step: {type: integer}}
  hang:
    command: [sh, -c, 'echo "$TIMEWARD_RUN_ID $1" | tee -a ledger; trap "" TERM; sleep 300', --, "{step}"]
    parameters: *step
    timeout: 1s
  leak:
    command: [sh, -c, 'echo "$TIMEWARD_RUN_ID $1" >> ledger; env -i setsid sleep 300 &', --, "{step}"]
    parameters: *step
  guarded:
    command: [sh, -c, 'echo "$TIMEWARD_RUN_ID $1" >> ledger; echo "$TIMEWARD_RUN_ID $1" >> $LOG', --, "{step}"]
    parameters: *step
    approval: human
    env: {LOG: needed-approval}
  # Its heartbeat timeout outlasts an outage, so no result of its may be lost unless its worker dies.
  patient:
    command:
      - sh
      - -c
      - >-
        echo "$TIMEWARD_RUN_ID $1" | tee -a ledger >> patient-began; sleep 2;
        echo "$TIMEWARD_RUN_ID $1 $WORKER $(date +%s)" >> patient-finished
      - --
      - "{step}"
    parameters: *step
    heartbeat_timeout_ms: 25s
    timeout: 20s
  # These two fail the first time, and become dead letters. The fallback of the second makes its write.
  broken: &broken
    command:
      - sh
      - -c
      - mkdir "tried/$TIMEWARD_RUN_ID $1" && exit 3; echo "$TIMEWARD_RUN_ID $1" >> ledger
      - --
      - "{step}"
    parameters: *step
    classify: [{exit_code: 3, as: permanent}]
  covered: {<<: *broken, fallback: write}
  flood: {command: "yes", effect: read, timeout: 500ms, max_retries: 0}
  read: {command: date, effect: read, description: Revision 0.}
