"""One attempt at a model call: the prompt, the stream under its deadlines, and what it has cost."""

import asyncio
from dataclasses import replace
from functools import partial

from ...config.definition import Definition
from ...config.endpoints import Endpoint, check_still_served, endpoint_of, takes_of
from ...config.policies import class_quotas
from ...config.prices import cost_of, has_price
from ...core.breaker import Asker
from ...core.budget import MODEL_HOLD_MS
from ...core.compaction import summary_request
from ...core.errors import TimewardError
from ...core.manifest import Manifest
from ...core.mask import Mask
from ...core.media import results_in
from ...core.messages import CHARS_PER_TOKEN, NATIVE, THINKING, tokens
from ...core.models import ModelSpec
from ...core.outcome import Json, Outcome, Reply, Unfit
from ...core.terminal import encodable
from ...core.typed import parse_answer
from ...core.usage import Usage
from ..admission import Applicant
from ..execution_cache import CachedExecution
from ..ladder import within_budget
from ..proxies import check_proxies
from ..running import RunningAttempt
from ..tools.checks import SchemaCheck
from ..tools.environment import ToolEnvironment
from .provider import Draft, Encoded, Prompt, Provider, TooLongError
from .refusals import Refusal, broken, refused
from .replies import CUT_OFF, outcome_of

_LONG_REPLY_BYTES = 100_000
"""A longer one is read on a thread."""


class _Listener:
    def __init__(self, running: RunningAttempt) -> None:
        self._running = running

    def progress(self, *, then_silent: bool = False) -> None:
        self._running.progress(then_silent=then_silent)

    def text(self, more: str) -> None:
        if self._running.attempt.role == "model":
            self._running.show_text(encodable(more))


class ModelCaller:
    """Calls the models of one agent."""

    def __init__(self, definition: Definition, environment: ToolEnvironment) -> None:
        self._definition = definition
        self._environment = environment
        self._quotas = class_quotas(definition.file, "model")
        self._providers: dict[str, tuple[Endpoint, Provider]] = {}
        self._concessions: dict[str, set[str]] = {}
        """By server, how it has asked for requests to differ."""

    def prepare(self) -> None:
        """Import the SDKs and find the keys, so that neither holds up a call. Raises `TimewardError` without a key."""
        check_proxies()
        manifest = self._definition.manifest
        for model in manifest.models:
            self._provider(manifest.spec_of(model))
            has_price(model, manifest.spec_of(model), self._definition.file)

    async def close(self) -> None:
        for _, provider in self._providers.values():
            await provider.close()

    async def attempt(self, running: RunningAttempt, manifest: Manifest, cached: CachedExecution) -> Outcome:
        """Ask the model once, in its turn, with the run's own manifest and its conversation."""
        spec = manifest.spec_of(running.attempt.call.name)
        applicant = Applicant(
            dependency=("model", spec.provider, spec.name),
            asker=Asker(running.run_id),
            quotas=self._quotas,
            patience_s=min(running.attempt.budget.soft_ms, MODEL_HOLD_MS) / 1000,
        )
        ask = partial(self._attempt, running, manifest, cached)
        return await self._environment.admission.run(applicant, running, ask)

    async def _attempt(self, running: RunningAttempt, manifest: Manifest, cached: CachedExecution) -> Outcome:
        model = running.attempt.call.name
        spec = manifest.spec_of(model)
        try:
            check_still_served(model, spec, self._definition)
            endpoint, provider = self._provider(spec)
        except TimewardError as error:
            return Outcome(str(error), "permanent")
        prompt = self._prompt(running, manifest, cached, endpoint.name_for(spec))
        draft = Draft()
        used_ids = cached.conversation.call_ids
        schema = None if running.attempt.summary else manifest.output_schema
        ask = partial(self._ask, running, provider, prompt, draft, used_ids=used_ids, output_schema=schema)
        outcome = await within_budget(running, ask)
        asked = tokens(prompt.messages[0]["content"]) if running.attempt.summary else cached.conversation.tokens
        usage = _usage(draft, outcome, asked)
        if outcome.reply and usage:
            size = max(usage.total_tokens, asked + tokens(outcome.reply.content))
            reply = replace(outcome.reply, context_tokens=size, context_bytes=prompt.encoded.size + draft.size)
            outcome = replace(outcome, reply=reply)
        return replace(
            outcome,
            text=outcome.text and Mask(self._environment.known_secrets).text(outcome.text),
            usage=usage and replace(usage, cost_usd=cost_of(usage, model, spec, self._definition.file)),
        )

    def _provider(self, spec: ModelSpec) -> tuple[Endpoint, Provider]:
        if spec.provider not in self._providers:
            endpoint = endpoint_of(spec, self._definition)
            self._providers[spec.provider] = (endpoint, _provider_for(endpoint))
        return self._providers[spec.provider]

    def _prompt(self, running: RunningAttempt, manifest: Manifest, cached: CachedExecution, server: str) -> Prompt:
        attempt = running.attempt
        spec = manifest.spec_of(attempt.call.name)
        prompt = Prompt(
            model=spec,
            server=server,
            takes=takes_of(spec, self._definition),
            system=manifest.system_prompt,
            tools=cached.encoded.tools(manifest),
            messages=cached.conversation.messages,
            encoded=cached.encoded,
            concessions=self._concessions.setdefault(server, set()),
            long=attempt.long_reply,
        )
        if not (order := attempt.summary):
            return prompt
        request = summary_request(prompt.messages, order.keep_tokens, order.limit_tokens)
        return replace(prompt, system="", tools=(), messages=[request], encoded=Encoded())

    async def _ask(
        self,
        running: RunningAttempt,
        provider: Provider,
        prompt: Prompt,
        draft: Draft,
        *,
        used_ids: set[str],
        output_schema: Json | None,
    ) -> Outcome:
        judge = partial(outcome_of, draft, server=prompt.server, used_ids=used_ids, step=running.attempt.step)
        try:
            if refusal := await _stream(provider, prompt, draft, _Listener(running)):
                outcome = refused(refusal)
                return outcome if outcome.overflow else replace(outcome, unfit=_unfit_part(refusal, prompt))
            outcome = await asyncio.to_thread(judge) if draft.size > _LONG_REPLY_BYTES else judge()
        except TooLongError:
            return CUT_OFF
        except Exception as error:
            return broken(error)
        if outcome.reply and output_schema is not None:
            return replace(outcome, reply=await self._checked(outcome.reply, output_schema))
        return outcome

    async def _checked(self, reply: Reply, schema: Json) -> Reply:
        """The reply, and if it is an answer that does not fit the output schema, the reason."""
        if reply.stop != "done" or reply.calls:
            return reply
        try:
            value = await asyncio.to_thread(parse_answer, reply.text)
        except ValueError as error:
            return replace(reply, rejection=f"it is not JSON ({error})")
        own_check = self._definition.check_output
        if own_check and schema == self._definition.manifest.output_schema:
            return replace(reply, rejection=await asyncio.to_thread(own_check, value))
        return replace(reply, rejection=await SchemaCheck(schema, self._environment).problems(value))


def _provider_for(endpoint: Endpoint) -> Provider:
    """Each SDK takes a second or more to import, so only the one that is needed is."""
    if endpoint.api == "openai-chat":
        from .chat import Chat

        return Chat(endpoint)
    if endpoint.api == "openai-responses":
        from .responses import Responses

        return Responses(endpoint)
    from .anthropic import Claude

    return Claude(endpoint)


async def _stream(provider: Provider, prompt: Prompt, draft: Draft, listener: _Listener) -> Refusal | None:
    """Send the request. Where a server objects to a detail that can differ, it is sent again with that changed."""
    while refusal := await provider.stream(prompt, draft, listener):
        may_concede = refusal.is_about_the_request and not draft.accepted and not refusal.is_overflow
        concession = may_concede and provider.concession(refusal.complaint, prompt)
        if not concession or concession in prompt.concessions:
            return refusal
        prompt.concessions.add(concession)
    return None


def _unfit_part(refusal: Refusal, prompt: Prompt) -> Unfit | None:
    """What an API has objected to in the conversation, if the conversation has such a part and can do without it."""
    blocks = (block for message in prompt.messages for block in message["content"])
    if refusal.blames("thinking") and any(block["type"] in THINKING or NATIVE in block for block in blocks):
        return "thinking"
    return "media" if refusal.blames("media") and results_in(prompt.messages) else None


def _usage(draft: Draft, outcome: Outcome, asked_tokens: int) -> Usage | None:
    """What an attempt has used. Where its server did not get to say, it is estimated, so that a spend limit holds."""
    if draft.usage and draft.ending is not None:
        return draft.usage
    if not (draft.size or draft.usage or outcome.reply or outcome.killed):
        return None
    counted = draft.usage or Usage(asked_tokens)
    return replace(counted, output_tokens=max(counted.output_tokens, draft.size // CHARS_PER_TOKEN))
