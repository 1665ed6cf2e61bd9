"""What must not reach the model in an error: connection strings, internal hosts, private addresses, stack frames."""

import re

_CONNECTION_STRING = re.compile(
    r"\b(?:jdbc:\w{1,20}|postgres(?:ql)?|mysql|mariadb|mssql|sqlserver|oracle|mongodb|rediss?|valkey|amqps?|kafka"
    r"|nats|clickhouse|cassandra|couchbase|neo4j|bolt|ldaps?|snowflake)(?:\+\w{1,20})?://[^\s'\"<>)]+"
    r"|\b(?:Server|Data Source|Host)=[^;\n]{1,200};(?: ?[\w ]{1,30}=[^;\s]{0,200};?)+",
    re.IGNORECASE,
)
_CREDENTIALS = re.compile(r"(?<=://)[^\s/@]{1,512}@")
_PASSWORD = re.compile(r"\b(password|pwd)=(?:'[^'\n]{0,200}'|[^\s;&,)]+)", re.IGNORECASE)
_DOTTED_NAME = re.compile(r"(?<![\w.-])[a-z0-9][\w-]*+(?:\.[a-z0-9][\w-]*+)++(?P<port>:\d+)?", re.IGNORECASE)
_PRIVATE_V4 = re.compile(
    r"(?:10\.\d+|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d))\.\d+\.\d+"
)
_PRIVATE_V6 = re.compile(r"\b(?:f[cd][0-9a-f]{2}|fe80)(?::[0-9a-f]{0,4}){2,7}", re.IGNORECASE)
_NAMES_A_HOST = re.compile(
    r"(?://|@|\b(?:host(?:name)?|name|server|resolve|connect(?:ing|ion)? to|lookup)\W{1,4})$", re.I
)
_INTERNAL = (
    ".internal",
    ".intranet",
    ".corp",
    ".lan",
    ".localdomain",
    ".home.arpa",
    ".cluster.local",
    ".svc",
    ".consul",
)
_CODE = ("self.", "this.", "cls.", "com.", "org.", "java.", "jdk.", "kotlin.", "io.")
_FRAME = re.compile(
    r"^Traceback \(most recent call last\):\n?"
    r"|^[ \t]*File \"[^\n]*\", line \d+[^\n]*\n?(?: {4}[^\n]*\n?)*"
    r"|^[ \t]+at [^\n]*(?::\d+\)?|\))$\n?",
    re.MULTILINE,
)


def scrub(text: str) -> str:
    text = _CONNECTION_STRING.sub("[connection string]", text)
    text = _PASSWORD.sub(r"\1=[masked]", _CREDENTIALS.sub("", text))
    return _PRIVATE_V6.sub("[private address]", _DOTTED_NAME.sub(_hide_host, text))


def without_frames(text: str) -> str:
    return _FRAME.sub("", text).strip()


def _hide_host(match: re.Match[str]) -> str:
    name = match[0].partition(":")[0].lower()
    if _PRIVATE_V4.fullmatch(name):
        return "[private address]"
    before = match.string[max(0, match.start() - 24) : match.start()]
    is_host = match["port"] or _NAMES_A_HOST.search(before)
    is_code = name.startswith(_CODE) or match.string.startswith(("(", " ="), match.end())
    if name.endswith(_INTERNAL) and (is_host or not is_code):
        return "[internal host]"
    # `.local` also ends `threading.local` and `settings.local`, so it needs a sign that a host is meant.
    if is_host and (name.endswith(".local") or ".internal." in name or ".corp." in name):
        return "[internal host]"
    return match[0]
