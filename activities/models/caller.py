"""One attempt at a model call: the prompt, the stream under its deadlines, and a reply that is safe to keep."""

import asyncio
from dataclasses import replace

from pydantic_core import to_json

from ...config.definition import Definition
from ...config.prices import cost_of, has_price, split_model
from ...core.compaction import summary_request
from ...core.manifest import Manifest
from ...core.mask import Mask
from ...core.messages import acceptable, tokens
from ...core.outcome import Json, Outcome, Reply
from ...core.terminal import encodable
from ...core.typed import parse_answer, parse_arguments, storable
from ...core.usage import Usage
from ..execution_cache import CachedExecution
from ..ladder import within_budget
from ..running import RunningAttempt
from ..tools.checks import SchemaCheck
from ..tools.environment import ToolEnvironment
from .provider import MOST_REPLY_BYTES, Draft, Encoded, Prompt, Provider, TooLongError

_SETUP_ERRORS = {
    "ModuleNotFoundError", "DefaultCredentialsError", "NoCredentialsError", "UnsupportedProtocol", "TimewardError",
}  # fmt: skip
_CUT_OFF = Outcome(reply=Reply([], "cut_off"))
_LONG_REPLY_BYTES = 100_000
"""A longer one is read on a thread."""


class _Listener:
    def __init__(self, running: RunningAttempt) -> None:
        self._running = running

    def progress(self) -> None:
        self._running.progress()

    def text(self, more: str) -> None:
        if self._running.attempt.role == "model":
            self._running.show_text(encodable(more))


class ModelCaller:
    """Calls the models of one agent."""

    def __init__(self, definition: Definition, environment: ToolEnvironment) -> None:
        self._definition = definition
        self._environment = environment
        self._providers: dict[str, Provider] = {}

    def prepare(self) -> None:
        """Import the SDKs and find the keys, so that neither holds up a call. Raises `TimewardError` without a key."""
        for model in self._definition.manifest.models:
            self._provider(split_model(model)[0])
            has_price(model, self._definition.file.agent.prices)

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()

    async def attempt(self, running: RunningAttempt, manifest: Manifest, cached: CachedExecution) -> Outcome:
        """Ask the model once, with the run's own manifest and its conversation."""
        model = running.attempt.call.name
        draft = Draft()
        outcome = await within_budget(running, lambda: self._ask(running, manifest, cached, draft))
        usage = draft.usage and replace(
            draft.usage, cost_usd=cost_of(draft.usage, model, self._definition.file.agent.prices)
        )
        text = outcome.text and Mask(self._environment.known_secrets).text(outcome.text)
        return replace(outcome, text=text, usage=usage)

    async def _ask(self, running: RunningAttempt, manifest: Manifest, cached: CachedExecution, draft: Draft) -> Outcome:
        attempt = running.attempt
        platform, name = split_model(attempt.call.name)
        messages = cached.conversation.messages
        if order := attempt.summary:
            manifest = replace(manifest, system="", tools={}, output_schema=None)
            prompt = Prompt(
                name, manifest, [summary_request(messages, order.keep_tokens, order.limit_tokens)], Encoded()
            )
        else:
            prompt = Prompt(name, manifest, messages, cached.encoded, long=attempt.long_reply)
        try:
            error = await self._provider(platform).stream(prompt, draft, _Listener(running))
        except TooLongError:
            return _CUT_OFF
        except Exception as broken:
            return _broken(broken)
        try:
            return error or await self._outcome(draft, manifest, cached, attempt.step)
        except (ValueError, LookupError, TypeError, AttributeError) as odd:
            return Outcome(f"The model's reply cannot be read: {odd!r:.300}", "tool_error")

    def _provider(self, platform: str) -> Provider:
        if platform not in self._providers:
            options = self._definition.client_options.get(platform, {})
            if platform == "openai":
                from .openai import OpenAIChat

                self._providers[platform] = OpenAIChat(options)
            else:
                from .anthropic import Claude

                self._providers[platform] = Claude(platform, options)
        return self._providers[platform]

    async def _outcome(self, draft: Draft, manifest: Manifest, cached: CachedExecution, step: int) -> Outcome:
        if draft.stop is None:
            return Outcome("The model's stream ended before its reply did.", "unavailable")
        if draft.stop == "discard":
            return Outcome("The API could not hold the reply to its schema.", "tool_error")
        if draft.stop == "overflow":
            return Outcome("The reply ran past the model's context window.", "permanent", overflow=True)
        conversation = cached.conversation
        if draft.size > _LONG_REPLY_BYTES:
            reply = await asyncio.to_thread(_reply, draft, conversation.call_ids, step)
        else:
            reply = _reply(draft, conversation.call_ids, step)
        reply_bytes = len(to_json(reply.content))
        if reply_bytes > MOST_REPLY_BYTES:
            return _CUT_OFF
        # Not every server counts, and a spend limit must hold all the same.
        estimated = Usage(conversation.tokens, tokens(reply.content))
        draft.usage = draft.usage or estimated
        size = max(draft.usage.total_tokens, estimated.total_tokens)
        reply = replace(reply, stop=draft.stop, context_tokens=size, context_bytes=cached.encoded.size + reply_bytes)
        if reply.stop == "refused":
            return Outcome(
                f"The model refused ({draft.detail})." if draft.detail else "The model refused.", reply=reply
            )
        if reply.stop == "done" and not reply.calls and manifest.output_schema is not None:
            reply = replace(reply, rejection=await self._rejection(reply.text, manifest.output_schema))
        return Outcome(reply=reply)

    async def _rejection(self, text: str, schema: Json) -> str:
        """Why an answer does not fit the output schema; nothing if it does."""
        try:
            value = await asyncio.to_thread(parse_answer, text)
        except ValueError as error:
            return f"it is not JSON ({error})"
        own_check = self._definition.check_output
        if own_check and schema == self._definition.manifest.output_schema:
            return await asyncio.to_thread(own_check, value)
        return await SchemaCheck(schema, self._environment).problems(value)


def _broken(error: Exception) -> Outcome:
    kind = type(error).__name__
    cause = f" ({error.__cause__})" if str(error.__cause__ or "") else ""
    lasting = _SETUP_ERRORS & {kind, type(error.__cause__).__name__}
    return Outcome(
        encodable(f"The model call failed: {kind}: {error}{cause}"[:1000]), "permanent" if lasting else "unavailable"
    )


def _reply(draft: Draft, used_ids: set[str], step: int) -> Reply:
    whole = draft.stop in ("done", "paused")
    blocks = [block for block in draft.content if whole or block["type"] == "text"]
    content: list[Json] = [storable(block) for block in acceptable(blocks, used_ids, step)]
    unreadable: dict[str, str] = {}
    for block in content:
        if block["type"] == "tool_use" and not isinstance(block.get("input"), dict):
            try:
                block["input"] = parse_arguments(block.get("input") or "")
            except ValueError as error:
                block["input"] = {}
                unreadable[block["id"]] = f"The arguments are not valid JSON: {error}"
    return Reply(content, unreadable=unreadable)
