# The agent that docker-compose.yml serves. Its tools use no local files, so its runs move between workers.
agent:
  name: monitor
  system: You report on the health of the Temporal UI.

tools:
  ui_settings:
    class: api_call
    effect: read
    description: Fetch the settings of the Temporal UI.
    http: {url: "http://ui:8080/api/v1/settings"}
