"""Where a model is served, by the agent's file and this process's environment."""

import os
from dataclasses import dataclass, field
from typing import cast
from urllib.parse import urlsplit

from ..core.digest import digest
from ..core.errors import TimewardError, ToolError
from ..core.models import BUILT_IN_PROVIDERS, Api, Medium, ModelSpec
from ..core.outcome import Json
from ..core.template import fill_header, fill_url
from .definition import Definition

_NO_KEY = "none"
"""A server of one's own often takes no key, but the SDKs insist on one."""


@dataclass(frozen=True)
class Endpoint:
    """A server with one API, and what its SDK's client is given."""

    provider: str
    api: Api
    options: Json = field(repr=False)
    declared: bool = False
    """The file names it, so nothing that the environment holds for the SDK's own vendor is sent to it."""

    def name_for(self, spec: ModelSpec) -> str:
        """What a conversation calls this server, to know which of its replies are that model's own."""
        return digest(
            self.api, _host(self.options.get("base_url")), self.declared and self.provider, spec.name, length=8
        )


def api_of(spec: ModelSpec, definition: Definition) -> Api:
    if declared := definition.file.providers.get(spec.provider):
        return declared.api
    if spec.provider == "openai":
        return "openai-chat" if os.environ.get("OPENAI_BASE_URL") else "openai-responses"
    if spec.provider not in BUILT_IN_PROVIDERS:
        remedy = "add it again, or resume the run, which then takes up the file's models"
        raise TimewardError(f'this run\'s provider "{spec.provider}" is no longer in the agent file; {remedy}')
    return cast(Api, spec.provider)


def takes_of(spec: ModelSpec, definition: Definition) -> tuple[Medium, ...]:
    """What a model reads besides text. Most servers with OpenAI's chat API have no place for a PDF."""
    if spec.takes is not None:
        return spec.takes
    declared = definition.file.providers.get(spec.provider)
    host = _host(declared.base_url if declared else os.environ.get("OPENAI_BASE_URL"))
    is_imitation = api_of(spec, definition) == "openai-chat" and host not in ("", "api.openai.com")
    return ("images",) if is_imitation else ("images", "pdfs")


def endpoint_of(spec: ModelSpec, definition: Definition) -> Endpoint:
    """Raises `TimewardError` if a key or a variable is missing."""
    api = api_of(spec, definition)
    given: Json = definition.client_options.get(spec.provider, {})
    declared = definition.file.providers.get(spec.provider)
    if declared and not given:
        return Endpoint(spec.provider, api, _declared_options(spec.provider, definition), declared=True)
    options: Json = {}
    if api.startswith("openai") and (base_url := os.environ.get("OPENAI_BASE_URL")):
        options = {"base_url": base_url, "api_key": os.environ.get("OPENAI_API_KEY") or _NO_KEY}
    return Endpoint(spec.provider, api, options | given, declared=bool(declared))


def names_in_headers(lines: str) -> list[str]:
    """The names in headers that are written one a line, as the SDKs' variables have them."""
    return [line.partition(":")[0].strip() for line in lines.splitlines() if ":" in line]


def _declared_options(name: str, definition: Definition) -> Json:
    provider = definition.file.providers[name]
    key = os.environ.get(provider.key, "").strip() if provider.key else _NO_KEY
    if not key:
        raise TimewardError(f"no API key for {name}; set {provider.key}")
    try:
        return {
            "base_url": fill_url(provider.base_url, {}, os.environ),
            "api_key": key,
            "default_headers": {header: fill_header(text, {}, os.environ) for header, text in provider.headers.items()},
        }
    except ToolError as error:
        raise TimewardError(f"providers.{name}: {error}") from None


def _host(url: object) -> str:
    return urlsplit(str(url or "")).hostname or ""
