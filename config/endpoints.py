"""Where a model is served, by the agent's file and this process's environment."""

import os
from dataclasses import dataclass, field
from typing import cast
from urllib.parse import urlsplit

from ..core.digest import digest
from ..core.errors import TimewardError, ToolError
from ..core.models import Api, Medium, ModelSpec
from ..core.outcome import Json
from ..core.template import fill_header, fill_url
from .definition import Definition
from .models import server_digest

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

    def own_headers(self, variable: str, omit: object, more: Json) -> Json:
        """The headers for a declared server. Those in the SDK's `variable`, one a line, are set to its `omit`."""
        lines = os.environ.get(variable, "").splitlines()
        not_its_own = dict.fromkeys((line.partition(":")[0].strip() for line in lines if ":" in line), omit)
        key = {"Authorization": f"Bearer {self.options['api_key']}"}
        return not_its_own | more | key | self.options.get("default_headers", {})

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
    return cast(Api, spec.provider)


def check_still_served(model: str, spec: ModelSpec, definition: Definition) -> None:
    """Raise `TimewardError` if a deploy has dropped a run's model, and moved or dropped its provider too."""
    has_moved = spec.server != server_digest(spec.provider, definition.file)
    is_dropped = model not in definition.manifest.models or spec.provider not in definition.file.providers
    if has_moved and is_dropped:
        remedy = "resume the run, which then takes up the file's models"
        raise TimewardError(f'a deploy has changed or removed "{spec.provider}", the provider of {model}; {remedy}')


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
