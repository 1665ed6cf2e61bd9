# The shipped classes. Every agent starts from this manifest, and may change any key of it.

# Where no heartbeat timeout is set, it is 5s on the embedded server and 20s on any other.

defaults:
  soft_timeout_ms: 15s
  grace_timeout_ms: 5s
  hard_timeout_ms: 25s
  max_retries: 1
  effect: write

classes:
  quick_read:
    {soft_timeout_ms: 4s, grace_timeout_ms: 1s, hard_timeout_ms: 6s, max_retries: 0, effect: read}

  verify_medium:
    {soft_timeout_ms: 30s, grace_timeout_ms: 10s, hard_timeout_ms: 45s, max_retries: 1, effect: idempotent}

  # A browser action may buy something, so its retry applies once the tool says `effect: idempotent`.
  browser_action:
    soft_timeout_ms: 12s
    grace_timeout_ms: 5s
    hard_timeout_ms: 20s
    max_retries: 1
    effect: write
    failures:
      stalled: {max_retries: tool}

  api_call:
    {soft_timeout_ms: 10s, grace_timeout_ms: 1s, hard_timeout_ms: 12s, max_retries: 3, effect: write}

  # A Temporal outage longer than the heartbeat timeout fails the running calls, so long writes get more.
  shell:
    soft_timeout_ms: 2m
    grace_timeout_ms: 5s
    hard_timeout_ms: 130s
    heartbeat_timeout_ms: 30s
    max_retries: 0
    effect: write

  migration:
    soft_timeout_ms: 5m
    grace_timeout_ms: 30s
    hard_timeout_ms: 6m
    heartbeat_timeout_ms: 60s
    max_retries: 0
    effect: destructive

  sub_agent:
    {soft_timeout_ms: 30m, grace_timeout_ms: 1s, max_retries: 0, effect: write}

  # The soft deadline of these two is the longest that they wait. That time is not taken from the task's.
  wait:
    {soft_timeout_ms: 7d, grace_timeout_ms: 0, max_retries: 0, effect: read}

  ask:
    {soft_timeout_ms: 24h, grace_timeout_ms: 0, max_retries: 0, effect: read}

  # Model calls. This class takes nothing from `defaults`, nor from the file's `failures`.
  # A reply of 64,000 tokens can take ten minutes.
  model:
    soft_timeout_ms: 15m
    grace_timeout_ms: 1s
    hard_timeout_ms: 902s
    stall_timeout_ms: 3m
    max_retries: 0
    effect: read
    failures:
      timeout: {max_retries: 2}
      stalled: {max_retries: 5, backoff_ms: 500}
      rate_limited: {max_retries: 120, backoff_ms: 1s}
      unavailable: {max_retries: 120, backoff_ms: 500}
      worker_lost: {max_retries: 20}
      tool_error: {max_retries: 3}  # a reply that is no answer, or that cannot be read
