# A browser check that is reset and retried once, then falls back to a health check.
#   timeward exec agent.yaml checkout_flow
agent:
  name: release-check
  system: You check that a release of the shop works.
  workspace: .

tools:
  checkout_flow:
    class: browser_action
    effect: idempotent            # it buys nothing, so a timeout may be retried
    description: Walk through checkout on the test shop.
    command: [python, checkout.py, "http://127.0.0.1:8000"]
    reset: reset_browser
    fallback: api_health

  reset_browser:
    command: [rm, -rf, .browser-profile]
    hidden: true

  api_health:
    class: api_call
    effect: read
    http: {url: "http://127.0.0.1:8000/health"}
    hidden: true
