# The agent of `timeward demo`, on a system that has no sandbox.
extends: demo.yaml
defaults: {sandbox: none}
