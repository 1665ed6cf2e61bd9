"""One attempt at a model call: the prompt, the stream under its deadlines, and a reply that is safe to keep."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from ...config.definition import Definition
from ...config.prices import cost_of, has_price, split_model
from ...core.compaction import summary_request
from ...core.conversation import acceptable, tokens
from ...core.mask import Mask
from ...core.outcome import Json, Outcome, Reply
from ...core.terminal import encodable
from ...core.typed import checker, parse_answer, parse_arguments, storable
from ...core.usage import Usage
from ..ladder import within_budget
from ..live import Live
from ..transcripts import Cached
from .provider import Draft, Encoded, Prompt, Provider

_SETUP_ERRORS = (
    "ModuleNotFoundError",
    "DefaultCredentialsError",
    "NoCredentialsError",
    "UnsupportedProtocol",
    "TimewardError",
)


class _Listener:
    def __init__(self, live: Live) -> None:
        self._live, self.spoke = live, False

    def progress(self) -> None:
        self._live.progress()

    def text(self, more: str) -> None:
        if self._live.attempt.role == "model":
            self.spoke = True
            self._live.text(encodable(more))


class ModelLane:
    def __init__(self, definition: Definition, mask: Mask) -> None:
        self._definition, self._mask = definition, mask
        self._providers: dict[str, Provider] = {}

    def prepare(self) -> None:
        """Import the SDKs and find the keys, so that neither holds up a call. Raises `TimewardError` without a key."""
        for model in self._definition.manifest.models:
            self._provider(split_model(model)[0])
            has_price(model, self._definition.file.agent.prices)

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()

    async def attempt(self, live: Live, cached: Cached) -> Outcome:
        attempt, draft, listener = live.attempt, Draft(), _Listener(live)
        (platform, name), asked = split_model(attempt.call.name), attempt.call.input
        prompt = Prompt(name, cached.manifest, cached.transcript.context, cached.encoded, asked.get("long", False))
        if attempt.role == "summary":
            message = summary_request(cached.transcript.context, asked["keep_tokens"], asked["limit_tokens"])
            prompt = Prompt(name, replace(cached.manifest, system="", tools={}), [message], Encoded())

        async def ask() -> Outcome:
            try:
                error = await self._provider(platform).stream(prompt, draft, listener)
            except Exception as broken:
                kind, cause = type(broken).__name__, f" ({broken.__cause__})" if str(broken.__cause__ or "") else ""
                lasting = {kind, type(broken.__cause__).__name__}.intersection(_SETUP_ERRORS)
                return Outcome(
                    f"The model call failed: {kind}: {broken}{cause}"[:1000], "permanent" if lasting else "unavailable"
                )
            try:
                return error or self._outcome(draft, cached, live)
            except (ValueError, LookupError, TypeError) as odd:
                return Outcome(f"The model's reply cannot be read: {odd!r:.300}", "tool_error")

        outcome = await within_budget(live, ask)
        if attempt.role == "model" and outcome.reply and outcome.reply.stop != "cut_off":
            live.tell("reply", outcome.reply.text)
        elif listener.spoke:
            live.tell("retract")
        prices = self._definition.file.agent.prices
        usage = draft.usage and replace(draft.usage, cost_usd=cost_of(draft.usage, attempt.call.name, prices))
        return replace(outcome, text=self._mask.text(outcome.text), usage=usage)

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

    def _outcome(self, draft: Draft, cached: Cached, live: Live) -> Outcome:
        match draft.stop:
            case None:
                return Outcome("The model's stream ended before its reply did.", "unavailable")
            case "discard":
                return Outcome("The API could not hold the reply to its schema.", "tool_error")
            case "overflow":
                return Outcome("The reply ran past the model's context window.", "permanent", overflow=True)
            case stop:
                reply = _reply(draft, cached, live.attempt.step)
        # Not every server counts, and a spend limit must hold all the same.
        estimated = Usage(cached.transcript.tokens, tokens(reply.content))
        draft.usage = draft.usage or estimated
        size = max(draft.usage.total_tokens, estimated.total_tokens)
        reply = replace(reply, stop=stop, context_tokens=size, context_bytes=cached.encoded.size)
        if stop == "refused":
            return Outcome(f"The model refused{f' ({draft.detail})' if draft.detail else ''}.", reply=reply)
        if stop == "done" and not reply.calls and cached.manifest.output_schema is not None:
            reply = replace(reply, rejection=self._rejection(reply.text, cached.manifest.output_schema))
        return Outcome(reply=reply)

    def _rejection(self, text: str, schema: Json) -> str:
        try:
            value = parse_answer(text)
        except ValueError as error:
            return f"it is not JSON ({error})"
        return (self._own_check if schema == self._definition.manifest.output_schema else checker(schema))(value)

    @cached_property
    def _own_check(self) -> Callable[[object], str]:
        return self._definition.check_output or checker(self._definition.manifest.output_schema or {})


def _reply(draft: Draft, cached: Cached, step: int) -> Reply:
    whole = draft.stop in ("done", "paused")
    blocks = [block for block in draft.content if whole or block["type"] == "text"]
    content: list[Json] = [storable(block) for block in acceptable(blocks, cached.transcript.call_ids, step)]
    unreadable: dict[str, str] = {}
    for block in content:
        if block["type"] == "tool_use" and not isinstance(block.get("input"), dict):
            try:
                block["input"] = parse_arguments(block.get("input") or "")
            except ValueError as error:
                block["input"], unreadable[block["id"]] = {}, f"The arguments are not valid JSON: {error}"
    return Reply(content, unreadable=unreadable)
