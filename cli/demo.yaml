# The agent of `timeward demo`.
agent:
  name: demo
  model: scripted-model

tools:
  disk_space:
    class: quick_read
    command: [df, -h, .]

  checkout_flow:
    description: Hangs, and ignores SIGTERM.
    command: [sh, -c, 'trap "" TERM; echo "waiting for #pay-button"; sleep 300']
    timeout: 2s
    grace_timeout_ms: 1s
    fallback: shop_health

  shop_health:
    class: quick_read
    hidden: true
    command: [echo, the shop answers]

  publish_notes:
    description: Its program is not installed, which no retry can mend.
    command: [./publish-notes]

  bash: {builtin: bash}
