"""Naming the proxy variable that an HTTP client cannot read."""

import os

from ..core.errors import TimewardError

_PROXIES = ("http_proxy", "https_proxy", "all_proxy")


def check_proxies() -> None:
    """Raise `TimewardError` for a proxy that no client can use. Its URL is not shown, since it may hold a password."""
    for name, value in os.environ.items():
        if name.lower() in _PROXIES and value:
            import httpx2

            try:
                httpx2.Proxy(value if "://" in value else f"http://{value}")
            except ValueError, httpx2.InvalidURL:
                remedy = "start it with http://, https:// or socks5://"
                raise TimewardError(f"{name} is not a proxy's URL; {remedy}") from None


def check_proxy_exceptions() -> None:
    """Raise `TimewardError` for an IPv6 entry in `NO_PROXY` that is more than an address."""
    for name, value in os.environ.items():
        entries = map(str.strip, value.split(",")) if name.lower() == "no_proxy" else ()
        for entry in entries:
            if entry.count(":") > 1 and "://" not in entry and ("/" in entry or "[" in entry):
                raise TimewardError(f"{name}: Anthropic's SDK cannot read {entry}; list single addresses, as in ::1")
