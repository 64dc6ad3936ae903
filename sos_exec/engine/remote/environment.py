"""Which of the master's variables another host gets, and `module` for shells that lack it."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_HOST_NAMES = frozenset(
    {"HOSTNAME", "HOST", "HOME", "USER", "LOGNAME", "SHELL", "MAIL", "PWD", "OLDPWD", "SHLVL", "_"}
    | {"TMPDIR", "TMP", "TEMP", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "KRB5CCNAME"}
    | {"XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "GPG_TTY", "STY", "TMUX", "TMUX_PANE"}
    | {"SSH_AUTH_SOCK", "SSH_AGENT_PID", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "SSH_ORIGINAL_COMMAND"}
)
_MODULE_VARIABLE = "BASH_FUNC_module%%"
_MODULE_PROFILES = tuple(f"/etc/profile.d/{name}.sh" for name in ("lmod", "z00_lmod", "modules"))

# Stands in until its first use, since loading the real one takes tens of milliseconds.
MODULE_LOADER = (
    "() { local profile; unset -f module; "
    f'for profile in "${{MODULESHOME-}}/init/bash" {" ".join(_MODULE_PROFILES)}; do '
    'if [ -r "$profile" ]; then . "$profile"; break; fi; done; module "$@"; }'
)


def portable_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Less what belongs to this host."""
    from sos_exec.systems.allocation import HOST_VARIABLE_PREFIXES

    prefixes = ("XDG_SESSION_", *HOST_VARIABLE_PREFIXES)
    return {
        name: value
        for name, value in environment.items()
        if name not in _HOST_NAMES and not name.startswith(prefixes)
    }


def module_function(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add so that `module` works in bash, if this host has it but only for login shells."""
    profiles = (environment.get("MODULESHOME", "") + "/init/bash", *_MODULE_PROFILES)
    if _MODULE_VARIABLE in environment or not any(map(os.path.exists, profiles)):
        return {}
    return {_MODULE_VARIABLE: MODULE_LOADER}
