"""Which environment variables commands do not inherit, and which of their values are masked.

Withholding a variable is cheap, so that guess is wide. Masking changes what the model reads, so that guess is narrow.
"""

import re
from collections.abc import Collection, Mapping
from urllib.parse import unquote

_SECRET_ANYWHERE = re.compile("KEY|TOKEN|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|AUTHORIZATION", re.IGNORECASE)
_SECRET_ENDING = re.compile(rf"(?:{_SECRET_ANYWHERE.pattern})S?\d*$")
_PASSWORD_PARTS = {"PWD", "PW", "PASS", "PAT"}
_SECRET_PARTS = {*_PASSWORD_PARTS, "AUTH", "COOKIE", "JWT"}
_NOT_SECRET = re.compile(r"PWD|SSH_AUTH_SOCK|GIT_CONFIG_KEY_\d+")
_OWN_CREDENTIAL = re.compile(
    r"(?:ANTHROPIC|OPENAI|TEMPORAL|OTEL|TIMEWARD)_\w*(?:KEY|TOKEN|SECRET|AUTH|HEADERS|GRPC_META|CLIENT_CERT)\w*",
    re.IGNORECASE,
)
_DESCRIPTIVE_ENDINGS = {
    "NAME", "PATH", "FILE", "DIR", "URL", "URI", "ENDPOINT", "HOST", "PREFIX", "TYPE", "ALGORITHM",
    "BACKEND", "PROVIDER", "ISSUER", "AUDIENCE", "EMAIL", "USER", "USERNAME", "HEADER", "REGION", "MODEL", "FORMAT",
}  # fmt: skip
_PASSWORD_IN_VALUE = re.compile(
    r"://[^\s/:@]{0,128}:(?P<in_url>[^\s/]{1,256})@|\b(?:password|pwd)=(?P<in_dsn>[^\s;&]{1,256})", re.IGNORECASE
)
_WORDS = re.compile(r"[A-Z]?[a-z]+(?:[-_. ][A-Z]?[a-z]+)*|[A-Z]+(?:[-_. ][A-Z]+)*|[\d.:]+")
_RANDOM_RUN = re.compile(r"[A-Za-z0-9+_=-]{20,}")
_GIT_SETTING = re.compile(r"GIT_CONFIG_(?:KEY|VALUE)_(\d+)")
_SHORTEST_SECRET = 8
_LONGEST_WORDS = 15
_RANDOM_CHARS = 16


def is_own_credential(name: str) -> bool:
    """Whether timeward itself logs in with this variable, to a model, Temporal or a telemetry collector."""
    return bool(_OWN_CREDENTIAL.fullmatch(name))


def withheld(environment: Mapping[str, str], declared: Collection[str]) -> set[str]:
    """The variables that a command gets only if its tool declares them."""
    return {
        name
        for name, value in environment.items()
        if name in declared
        or _has_secret_name(name)
        or _PASSWORD_IN_VALUE.search(value)
        or (_GIT_SETTING.fullmatch(name) and value.lower().startswith("authorization:"))
    }


def inherited(environment: Mapping[str, str], declared: Collection[str]) -> dict[str, str]:
    """The variables that every command gets."""
    hidden = withheld(environment, declared)
    kept = {name: value for name, value in environment.items() if name not in hidden}
    # Git fails on a gap in its numbered settings, so a harmless one stands in for each that is withheld.
    for setting in filter(None, map(_GIT_SETTING.fullmatch, hidden)):
        kept[f"GIT_CONFIG_KEY_{setting[1]}"] = "timeward.withheld"
        kept[f"GIT_CONFIG_VALUE_{setting[1]}"] = "true"
    return kept


def looks_secret(name: str, value: str, place: str) -> bool:
    """Whether a variable that a file reads is a secret. `place` names the variable or header that it goes into."""
    if _is_ordinary(value) or value.startswith(("/", "~/", "./")):
        return False
    is_named_so = _names_a_secret_value(name) or _names_a_secret_value(place.replace("-", "_"))
    return is_named_so or any(map(_looks_random, _RANDOM_RUN.findall(value)))


def guessed_secrets(name: str, value: str) -> set[str]:
    """The parts of a variable that are masked although no tool declares it."""
    candidates = {match["in_url"] or match["in_dsn"] for match in _PASSWORD_IN_VALUE.finditer(value)}
    candidates |= {unquote(password) for password in candidates}
    if is_own_credential(name) or "AUTHORIZATION" in name.upper() or value.lower().startswith("authorization:"):
        # A header such as `Authorization=Bearer abc123` holds its token among other words.
        pieces = re.split(r"%20|[\s,;:=]", value)
        candidates |= {piece for piece in pieces if any(map(str.isdigit, piece))}
    if _names_a_secret_value(name):
        candidates.add(value)
    return {candidate for candidate in candidates if not _is_ordinary(candidate)}


def _has_secret_name(name: str) -> bool:
    if _NOT_SECRET.fullmatch(name):
        return False
    return bool(_SECRET_ANYWHERE.search(name) or _SECRET_PARTS.intersection(_parts(name)) or is_own_credential(name))


def _names_a_secret_value(name: str) -> bool:
    """Whether a name says that its value is the secret itself, as `TOKENIZER` and `AUTH_EMAIL` do not."""
    parts = _parts(name)
    if not _has_secret_name(name) or parts[-1] in _DESCRIPTIVE_ENDINGS:
        return False
    is_password = not _PASSWORD_PARTS.isdisjoint(parts)
    is_other_secret = parts[-1] in _SECRET_PARTS or any(map(_SECRET_ENDING.search, parts))
    return is_password or is_other_secret or is_own_credential(name)


def _looks_random(run: str) -> bool:
    """Whether a run of characters has a long stretch of letters and digits, as a name like `db-eu-west-1` has not."""
    return any(
        len(piece) >= _RANDOM_CHARS and not piece.isalpha() and not piece.isdigit() for piece in re.split("[-_]", run)
    )


def _parts(name: str) -> list[str]:
    return name.upper().split("_")


def _is_ordinary(value: str) -> bool:
    """Whether a value could well stand in text that has nothing to do with the secret, as `postgres` does."""
    if len(value) < _SHORTEST_SECRET:
        return True
    return len(value) <= _LONGEST_WORDS and bool(_WORDS.fullmatch(value))
