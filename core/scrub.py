"""What must not reach the model in an error: connection strings, internal hosts, private addresses, stack frames.

Each hidden value gets a label of its own, so that two values which differ still differ.
"""

import re

from .digest import digest

SCRUBBED = re.compile(r"\[(?:connection string|internal host|private address) [0-9a-f]{6}\]")

_DATABASE_URL = re.compile(
    r"\b(?:jdbc:\w{1,20}|postgres(?:ql)?|mysql|mariadb|mssql|sqlserver|oracle|mongodb|rediss?|valkey|amqps?|kafka"
    r"|nats|clickhouse|cassandra|couchbase|neo4j|bolt|ldaps?|snowflake)(?:\+\w{1,20})?"
    r"://(?P<address>[^\s'\"<>)]+)",
    re.IGNORECASE,
)
_DATABASE_SETTINGS = re.compile(
    r"\b(?:Server|Data Source|Host)=(?P<address>[\w.,:\\-]{1,200})"
    r"(?:(?:; ?[A-Za-z][A-Za-z ]{0,30}=[^;\s'\"]{1,200})++;?"
    r"|(?: \w{1,30}=[^\s'\"]{1,200}){0,8} password=(?:'[^'\n]{0,200}'|[^\s'\"]+))",
    re.IGNORECASE,
)
_NO_HOST = re.compile(r"localhost\b|127\.|\[::1\]|[/{$%.]", re.IGNORECASE)
_DOTTED_NAME = re.compile(r"(?<![\w.-])[a-z0-9][\w-]*+(?:\.[a-z0-9][\w-]*+)++(?P<port>:\d+)?", re.IGNORECASE)
_PRIVATE_V4 = re.compile(
    r"(?:10\.\d{1,3}|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d))\.\d{1,3}\.\d{1,3}"
)
_PRIVATE_V6 = re.compile(
    r"(?<![\w:])(?:f[cd][0-9a-f]{2}|fe80)(?::[0-9a-f]{1,4}){0,6}(?:::(?:[0-9a-f]{1,4}:){0,6}[0-9a-f]{1,4}"
    r"|(?::[0-9a-f]{1,4}){7})(?!\w)",
    re.IGNORECASE,
)
_BEFORE_A_HOST = re.compile(
    r"(?://|[\w\]]@|"
    r"\b(?:host(?:name)?|host name|server|resolve|reach|connect(?:ing|ion)? to|lookup|ENOTFOUND)\W{1,4})$",
    re.IGNORECASE,
)
_BEFORE_CODE = re.compile(
    r"(?:[/\\]|\b(?:import|module|named|package|class|attribute|name|type|file|key)\W{1,4})$", re.IGNORECASE
)
_BEFORE_A_VERSION = re.compile(r"(?:\b(?:version|release|build)\W{1,4}|[=<>~]=)$", re.IGNORECASE)
_OF_A_NETWORK = re.compile(
    r"connect|host|addr|server|network|socket|refused|time[d ]*out|reach|route|respon|\b(?:ip|port|tcp|udp|peer|node)\b"
    r"|proxy|gateway|upstream|dial|ssh|ssl|tls|certificate|down",
    re.IGNORECASE,
)
_NEARBY = 80
_INTERNAL = (".internal", ".intranet", ".corp", ".lan", ".localdomain", ".home.arpa", ".cluster.local", ".consul")
_INTERNAL_OR_CODE = (".local", ".svc")
_CODE = ("self.", "this.", "cls.", "com.", "org.", "java.", "jdk.", "kotlin.", "io.")
_FRAME = re.compile(
    r"^Traceback \(most recent call last\):\n?"
    r"|^[ \t]*+File \"[^\n\"]*+\", line \d+[^\n]*+\n?(?: {4}[^\n]*+\n?)*+"
    r"|^[ \t]++at [^\n]*(?:\.\w{1,8}:\d{1,9}(?::\d{1,9})?\)?|:\d{1,9}:\d{1,9}\)?|\(Native Method\))$\n?",
    re.MULTILINE,
)


def scrub(text: str) -> str:
    """The text without the hosts of the user's own network. A text that names none comes back as it is."""
    for pattern in (_DATABASE_URL, _DATABASE_SETTINGS):
        text = pattern.sub(_hide_connection_string, text)
    text = _DOTTED_NAME.sub(_hide_host, text)
    return _PRIVATE_V6.sub(lambda address: _label("private address", address[0]), text)


def without_frames(text: str) -> str:
    shorter = _FRAME.sub("", text)
    return text if shorter == text else shorter.strip()


def _label(kind: str, value: str) -> str:
    return f"[{kind} {digest(value, length=6)}]"


def _hide_connection_string(match: re.Match[str]) -> str:
    host = match["address"].rpartition("@")[2]
    holds_password = re.search(r"\b(?:password|pwd)=", match[0], re.IGNORECASE)
    if _NO_HOST.match(host) and not holds_password:
        return match[0]
    return _label("connection string", match[0])


def _may_be_a_version(address: re.Match[str], before: str) -> bool:
    """Whether four numbers such as 10.3.2.106 stand where nothing speaks of a network."""
    if _BEFORE_A_VERSION.search(before):
        return True
    if address["port"] or not address[0].startswith("10.") or before.endswith((" at ", "//", "@")):
        return False
    return not _OF_A_NETWORK.search(address.string, max(0, address.start() - _NEARBY), address.end() + _NEARBY)


def _hide_host(match: re.Match[str]) -> str:
    name = match[0].partition(":")[0].lower()
    before = match.string[max(0, match.start() - 24) : match.start()]
    if _PRIVATE_V4.fullmatch(name):
        return match[0] if _may_be_a_version(match, before) else _label("private address", match[0])
    if not name.endswith(_INTERNAL + _INTERNAL_OR_CODE) and ".internal." not in name and ".corp." not in name:
        return match[0]
    is_code = name.startswith(_CODE) or match.string.startswith(("(", " =", " import "), match.end())
    if _BEFORE_A_HOST.search(before) and not is_code:
        return _label("internal host", match[0])
    # `threading.local`, `app.internal` and `jobs.internal.py:12` are code, so a doubtful name is left alone.
    if is_code or "_" in name or _BEFORE_CODE.search(before):
        return match[0]
    has_port = match["port"] and name.endswith(_INTERNAL + _INTERNAL_OR_CODE)
    stands_alone = name.endswith(_INTERNAL) and (name.count(".") > 1 or before.endswith(" at "))
    return _label("internal host", match[0]) if has_port or stands_alone else match[0]
