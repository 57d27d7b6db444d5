"""Keeps what is the user's on the user's machine: no telemetry, and no secret in a report or a log."""

from __future__ import annotations

import re
from collections.abc import Mapping

#: Every process that partcheck starts gets these. ONNX Runtime reads its switch as it is imported.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
HIDDEN = "***"
#: How the names of the options end whose NAME=VALUE may be a secret.
MAY_HOLD_SECRETS = ("env", "backend_option")
_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASS_?(WORD|PHRASE)|CREDENTIAL|(TOKEN|COOKIE|KEY|AUTHORI[SZ]ATION)S?(?![A-Z])"
    r"|(?<!BY)(?<=.)PASS(?![A-Z])|^-*PASS$"  # A name such as PASS_ORDER is about graph passes.
    r"|(?<![A-Z])(AUTH|PW|PAT|JWT|DSN|CREDS)(?![A-Z])|.PWD$(?<!OLDPWD)"
)
# NAME=VALUE or --name VALUE. The value is only looked at, since it may hold another such word.
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+=|--[\w-]+ +)(?=("[^"]*"|'[^']*'|\S+))""")
# Hiding a switch such as 1 or true would garble every line, and would keep nothing secret.
_SWITCH = re.compile(r"(?is).{0,3}|true|false|none")


def is_secret(name: str) -> bool:
    """Says whether a variable's name suggests that its value is a secret."""
    return bool(_SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()))


def without_secrets(text: str, env: Mapping[str, str]) -> str:
    """Hides the values of the secret variables of `env`, and each line of a value that has several."""
    values = {line.strip() for name, value in env.items() if is_secret(name) for line in value.splitlines()}
    for value in sorted({*values, *(repr(value)[1:-1] for value in values)}, key=len, reverse=True):
        if not _SWITCH.fullmatch(value):
            text = text.replace(value, HIDDEN)
    return text


def without_secret_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not is_secret(name)}


def without_secret_assignments(command: str) -> str:
    """Hides the value of each variable and option of a command line whose name suggests a secret."""
    for name, value in _ASSIGNMENT.findall(command):
        if is_secret(name.rstrip("= ")):
            command = command.replace(name + value, name + HIDDEN)
    return command


def assignments_in(command: str) -> dict[str, str]:
    """Returns the variables and options that a command line sets."""
    return {name.rstrip("= "): value.strip("\"'") for name, value in _ASSIGNMENT.findall(command)}
