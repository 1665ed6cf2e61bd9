# An agent that hands questions to another.
#   timeward run lead.yaml "Where is the researcher defined?"
tools:
  researcher:
    agent: researcher.yaml
    description: Answers a question about the files in this folder.
    effect: read                # several can then run side by side
    timeout: 5m
