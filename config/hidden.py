"""The files that a sandbox hides: the usual credentials of a home folder, and timeward's own keys and stores."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from .home import home as own_home

_IN_HOME = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".pypirc", ".pgpass",
    ".my.cnf", ".vault-token", ".terraform.d", ".password-store", ".boto", ".s3cfg", ".oci", ".env", ".mozilla",
    ".anthropic", ".claude", ".claude.json", ".codex", ".cargo/credentials", ".cargo/credentials.toml",
    ".gem/credentials", ".local/share/keyrings", ".cache/huggingface/token", ".cache/huggingface/stored_tokens",
    # People export their keys in these.
    ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile", ".bash_history", ".zsh_history",
)  # fmt: skip
_IN_CONFIG = (
    "gcloud", "gh", "hub", "glab-cli", "git/credentials", "op", "rclone", "doctl", "sops", "containers/auth.json",
    "anthropic", "temporalio", "google-chrome", "chromium", "fish",
)  # fmt: skip
_OF_THE_SYSTEM = ("/etc/shadow", "/etc/gshadow", "/run/secrets")
_NAMED_BY = (
    "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG",
    "ANTHROPIC_CONFIG_DIR", "ANTHROPIC_IDENTITY_TOKEN_FILE", "TEMPORAL_CONFIG_FILE", "TEMPORAL_TLS_CLIENT_KEY_PATH",
)  # fmt: skip
_WITH_SETTINGS = (".npmrc", ".yarnrc.yml", ".m2/settings.xml", ".gradle/gradle.properties", ".config/pip/pip.conf")
"""Package managers need these, so one is hidden only if it holds a login."""
_LOGIN = re.compile(rb"_auth|authtoken|password|://[^/\s]+:[^/\s]+@", re.IGNORECASE)


def hidden_paths(timeward_home: Path) -> list[str]:
    """What is hidden by default, whether or not it exists."""
    home = Path.home()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    paths = [
        *(home / name for name in (*_IN_HOME, *(name for name in _WITH_SETTINGS if _has_login(home / name)))),
        *(config / name for name in _IN_CONFIG),
        *(os.environ[name] for name in _NAMED_BY if os.environ.get(name, os.devnull) not in ("", os.devnull)),
        *_OF_THE_SYSTEM,
        user_data_path("timeward"),
        # The test kit has a home beside the user's own.
        own_home(),
        timeward_home,
    ]
    return list(dict.fromkeys(os.path.abspath(path) for path in paths))


def existing(paths: Iterable[str]) -> list[str]:
    """Where those of the paths that exist really are."""
    return [os.path.realpath(path) for path in paths if os.access(path, os.F_OK)]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder.rstrip('/')}/")


def _has_login(file: Path) -> bool:
    with suppress(OSError):
        return bool(_LOGIN.search(file.read_bytes()))
    return False
