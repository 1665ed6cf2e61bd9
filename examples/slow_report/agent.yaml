# The agent of docs/walkthrough.md.
agent:
  name: reporter
  max_steps: 2

tools:
  build_report:
    class: quick_read
    timeout: 500ms  # from when the report was small
    description: Build the sales report.
    command: [sh, -c, 'echo "reading orders"; sleep 0.7; echo "sales are up"']
