"""Write every file that is made from the source. With --check, only name those that are out of date."""

import json
import subprocess
import sys
from pathlib import Path

import api_page
import cli_page
import keys_page
import keywords

from timeward.config.schema import json_schema

ROOT = Path(__file__).parent.parent.parent
NOTE = "<!-- `make generate` writes this page from the source. -->\n\n"


def formatted(code):
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", ROOT / "config" / "keywords.py"]
    return subprocess.run(command, input=code, capture_output=True, text=True, check=True).stdout


MAKERS = {
    "config/agent.schema.json": lambda: f"{json.dumps(json_schema(), indent=2)}\n",
    "config/keywords.py": lambda: formatted(keywords.module()),
    "docs/reference/keys.md": lambda: NOTE + keys_page.page(),
    "docs/reference/cli.md": lambda: NOTE + cli_page.page(),
    "docs/reference/api.md": lambda: NOTE + api_page.page(),
}

stale = []
for name, make in MAKERS.items():
    file = ROOT / name
    text = make()
    if not file.exists() or file.read_text() != text:
        stale.append(name)
        if "--check" not in sys.argv:
            file.write_text(text)
if stale and "--check" in sys.argv:
    sys.exit(f"Out of date, so run `make generate`: {', '.join(stale)}")
