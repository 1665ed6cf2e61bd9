import os
import sys

# `python -m` puts the current folder on the path. That is often a workspace, whose files must not pass for modules.
if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(os.path.abspath(__file__))):
    del sys.path[0]

from .cli.main import main

main()
