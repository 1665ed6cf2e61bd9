"""The templates of timeward's web pages. All that goes into one is escaped."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..core.duration import format_duration, format_time
from ..core.template import as_text
from ..core.terminal import counted, dollars, exactly, inert, one_line

_FOLDER = Path(__file__).parent / "templates"


def render_page(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = (_FOLDER / "report.js").read_text()
    filters: dict[str, Any] = {
        "counted": counted,
        "dollars": dollars,
        "duration": format_duration,
        "exactly": exactly,
        "inert": inert,
        "one_line": one_line,
        "text": as_text,
        "time": format_time,
    }
    environment.filters.update(filters)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    constants: dict[str, Any] = {"script": Markup(script), "script_hash": script_hash}
    environment.globals.update(constants)
    return environment
