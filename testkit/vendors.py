"""What vendors' servers do beyond their API's common form. The scripted model takes on a vendor by the model's name."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from ..core.digest import digest
from ..core.models import has_no_tools_in_chat
from ..core.outcome import Json

_ANY_CALL = "skip_thought_signature_validator"


@dataclass(frozen=True)
class ChatVendor:
    """The server of one model, on OpenAI's chat API."""

    model: str

    def signed(self, call: Json) -> Json:
        """What it attaches to a call."""
        if "gemini" not in self.model:
            return {}
        return {"extra_content": {"google": {"thought_signature": digest(self.model, call["name"])}}}

    @property
    def always_reasons(self) -> bool:
        return "deepseek" in self.model

    def problems(self, request: Json) -> Iterator[str]:
        if has_no_tools_in_chat(self.model) and request.get("tools"):
            yield f"Function tools are not supported for {self.model} in /v1/chat/completions. Use /v1/responses."
        if "mistral" in self.model and "max_completion_tokens" in request:
            yield "max_completion_tokens: Extra inputs are not permitted"
        for index, message in enumerate(request["messages"]):
            calls: list[Json] = message.get("tool_calls", [])
            if calls and self.always_reasons and "reasoning_content" not in message:
                yield f"Missing `reasoning_content` field in the assistant message at message index {index}."
            for call in calls:
                yield from self._call_problems(call)

    def _call_problems(self, call: Json) -> Iterator[str]:
        given = call.get("extra_content")
        own = self.signed(call["function"]).get("extra_content")
        if own and not given:
            yield "Function call is missing a thought_signature in functionCall parts."
        elif given != own and not (own and _ANY_CALL in json.dumps(given)):
            yield "Corrupted thought signature." if own else "tool_calls: extra_content is unsupported"


def encrypted(model: object, item_id: str) -> str:
    """The encrypted reasoning of an item on the Responses API. Only its own model can read it."""
    return f"encrypted-{digest(model, item_id)}"
