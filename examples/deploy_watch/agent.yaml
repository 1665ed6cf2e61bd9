# Sees a deploy through, however long that takes. Serve it, put it on a schedule, and let CI wake it:
#   timeward worker agent.yaml
#   timeward schedule add agent.yaml "See today's deploy through." --cron "0 9 * * 1-5" --id deploy
#   uvicorn webhook:app
agent:
  name: deploy-watch
  system: >-
    Check the deploy. While it is still building, wait: CI sends you a message when it is done.
    Ask a person before you promote it.
  done_when: is_live
  on_approval: tell
  on_end: tell

classes:
  deploys: {timeout: 10s, effect: read}

tools:
  check_deploy:
    class: deploys
    description: Say how far the deploy has come.
    http: {url: "${DEPLOYS_URL}/status"}
  promote:
    class: deploys
    effect: write
    description: Send all traffic to the new version.
    http: {method: POST, url: "${DEPLOYS_URL}/promote"}
  wait: {builtin: wait, timeout: 12h}
  ask: {builtin: ask, timeout: 4h}

  is_live: {class: deploys, hidden: true, http: {url: "${DEPLOYS_URL}/live"}}
  tell:
    class: api_call
    hidden: true
    parameters: {message: {type: string}}
    http: {method: POST, url: "${CHAT_URL}", json: {text: "{message}"}}
