"""What it means when a model's API answers with an error, or not at all. One set of rules serves every API."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

from ...core.classify import by_status, causes, retry_after
from ...core.outcome import Json, Outcome, Unfit
from ...core.terminal import encodable
from ...core.typed import mapping_of

_MESSAGE_CHARS = 2000
_STATUS_BY_CODE = {
    400: (
        "invalid_request_error", "invalid_prompt", "validationexception", "invalid_argument", "invalid_image",
        "context_length_exceeded", "bio_policy", "misalignment_policy_violation", "data_residency_mismatch",
    ),
    401: ("authentication_error", "invalid_api_key"),
    402: ("billing_error",),
    403: ("permission_error", "accessdeniedexception"),
    404: ("not_found_error", "resourcenotfoundexception", "model_not_found"),
    413: ("request_too_large",),
    429: ("rate_limit_error", "rate_limit_exceeded", "slow_down", "throttlingexception", "too_many_requests"),
    529: ("overloaded_error",),
}  # fmt: skip
"""For an error inside a stream, which has no status of its own."""
_REMEDIES = {
    401: "check the API key",
    402: "add credit or raise the spend limit, then resume the run",
    403: "check what the API key may use",
    404: "check the model's name and the base URL",
}
_OUT_OF_CREDIT = re.compile(
    r"insufficient_quota|spend_limit_(?:reached|exceeded)|usage_limit_exceeded|credit.balance"
    r"|insufficient (?:balance|credits)|exceeded_current_quota|specified api usage limits"
)
_TOO_LONG = re.compile(
    r"(?:prompt|input|message|request|conversation)s?(?: length| size| tokens?)?(?: is| are| was)? too (?:long|large)"
    r"|\bcontext (?:length|window|size|limit)|\b(?:prompt|input) length"
    r"|too many (?:input |total text )?(?:tokens|bytes)"
    r"|input token count|\b(?:prompt|input|request)s? [^.]{0,60}exceed\w*[^.]{0,60}(?:tokens?|length)"
    r"|reduce the length|`?inputs`? tokens|\b(?:context_length_exceeded|exceed_context_size_error)"
)
_OVER_THE_MINUTE = re.compile(r"limit:? (?P<limit>\d{1,12}), requested:? ~?(?P<asked>\d{1,12})")
_OWN_CALL = re.compile(r"tool_use_failed|output_parse_failed|json_validate_failed|malformed_function_call")
_UNFIT: dict[Unfit, re.Pattern[str]] = {
    "thinking": re.compile(r"signature|thinking`? blocks?|encrypted.content|'rs_|type 'reasoning'|reasoning.details"),
    "media": re.compile(r"image|\bpdf\b|multi-?modal|\bvision\b"),
}
_LASTING_ERRORS = {
    "ImportError", "TimewardError", "UnsupportedProtocol", "SSLCertVerificationError",
    "LocalProtocolError", "UnicodeEncodeError", "DefaultCredentialsError", "RefreshError", "NoCredentialsError",
    "PartialCredentialsError", "ProfileNotFound", "TokenRetrievalError", "SSOError",
}  # fmt: skip
"""By name, since their libraries are optional."""
_MISREAD = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Refusal:
    """An error that a model's API has reported."""

    status: int
    message: str
    codes: str = ""
    """Its type, its code and their like."""
    retry_after_ms: int | None = None
    mid_reply: bool = False
    """The model had begun to answer, so the request itself was not at fault."""

    @property
    def complaint(self) -> str:
        return f"{self.codes} {self.message}".lower()

    @property
    def is_about_the_request(self) -> bool:
        return self.status in (400, 404, 422) and not self.mid_reply

    @property
    def is_overflow(self) -> bool:
        """Whether only a shorter prompt can pass."""
        if self.status == 429:
            asked = _OVER_THE_MINUTE.search(self.complaint)
            return int(asked["asked"]) > int(asked["limit"]) if asked else "request too large" in self.complaint
        says_so = _TOO_LONG.search(self.message.lower()) or _TOO_LONG.search(self.codes.lower())
        return self.status == 413 or (self.status in (400, 422, 500) and bool(says_so))

    def blames(self, part: Unfit) -> bool:
        return (self.is_about_the_request or self.status == 500) and bool(_UNFIT[part].search(self.complaint))


def refusal_of(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None, *, mid_reply: bool = False
) -> Refusal:
    """An error in any vendor's shape. Without a `status`, it came inside a stream."""
    fields = _innermost(body)
    codes = [str(fields[key]) for key in ("type", "code", "status", "param", "details") if fields.get(key)]
    message = fields.get("message") or fields.get("detail") or fields.get("error") or "no reason given"
    # A gateway passes its provider's own error on beside a general one.
    passed_on = mapping_of(fields.get("metadata")).get("raw")
    said = " ".join(text if isinstance(text, str) else json.dumps(text) for text in (message, passed_on) if text)
    return Refusal(
        status=status or next(_statuses(fields), 500),
        message=encodable(said[:_MESSAGE_CHARS]),
        codes=" ".join(codes)[:_MESSAGE_CHARS],
        retry_after_ms=retry_after(headers or {}, time.time()),
        mid_reply=mid_reply,
    )


def refused(refusal: Refusal) -> Outcome:
    """The outcome of a request that the API answered with an error."""
    status = refusal.status
    text = f"The model's API answered {status}: {refusal.message[:600]}"
    if _OUT_OF_CREDIT.search(refusal.complaint):
        # Each vendor has its own status for this, and some have that of a bad request.
        return Outcome(f"{text}; {_REMEDIES[402]}", "permanent", status=402)
    if _OWN_CALL.search(refusal.codes.lower()):
        return Outcome(text, "tool_error", status=status)
    if refusal.is_overflow:
        return Outcome(f"{text}; shorten the task, or lower context_tokens", "permanent", status=status, overflow=True)
    if refusal.mid_reply and status in (400, 422):
        return Outcome(text, "tool_error", status=status)
    if status == 429:
        return by_status(status, text, refusal.retry_after_ms)
    if status < 500 and status not in (408, 409, 424, 498, 499):
        return Outcome(f"{text}; {_remedy(refusal)}", "permanent", status=status)
    return Outcome(text, "unavailable", status=status, retry_after_ms=refusal.retry_after_ms)


def broken(error: Exception) -> Outcome:
    """The outcome of a request that raised an error: no answer came, or none that could be read."""
    if isinstance(error, _MISREAD) and not isinstance(error, UnicodeEncodeError):
        return Outcome(encodable(f"The model's reply cannot be read: {error!r:.300}"), "tool_error")
    cause = f" ({error.__cause__})" if str(error.__cause__ or "") else ""
    text = encodable(f"The model call failed: {type(error).__name__}: {error}{cause}"[:1000])
    chain = list(causes(error))
    names = {kind.__name__ for link in chain for kind in type(link).__mro__}
    # The cloud clients raise a plain RuntimeError when they find no credentials.
    is_lasting = names & _LASTING_ERRORS or RuntimeError in (type(error), type(error.__cause__))
    if is_lasting and not getattr(error, "retryable", False):
        return Outcome(f"{text}; check the credentials and the address of the model's API", "permanent")
    return Outcome(text, "unavailable")


def _remedy(refusal: Refusal) -> str:
    if "/v1/responses" in refusal.complaint:
        return "write the model as openai-responses:NAME"
    return _REMEDIES.get(refusal.status, "check the agent's model options and tools")


def _innermost(body: Any) -> Json:
    if isinstance(body, list) and body:
        body = cast(list[Any], body)[0]
    if not isinstance(body, dict):
        return {"message": body}
    return mapping_of(cast(Json, body).get("error")) or cast(Json, body)


def _statuses(fields: Json) -> Iterator[int]:
    for key in ("status_code", "code", "status"):
        if re.fullmatch(r"[45]\d\d", str(fields.get(key))):
            yield int(fields[key])
    for key in ("code", "type", "status"):
        yield from (status for status, codes in _STATUS_BY_CODE.items() if str(fields.get(key)).lower() in codes)
