"""The variables of a daemon that is started on demand.

It serves every caller and outlives the one that started it, so it gets nothing that belongs to
that caller's job. They are removed before the daemon starts, because a CI runner's clean-up reads
the environment that a process started with.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

ON_DEMAND = "SIMLEASE_ON_DEMAND"
"""Tells `daemon run` that a client started it, and not a supervisor or an operator."""

GRANTED_NAMES = "SIMLEASE_RUN_GRANTED"
"""`run` lists in it the variables that came with its device."""

# In these tables, a name that ends with `*` is a prefix.
_ALWAYS_DROPPED = (
    # Who the caller is, and what it holds.
    "SIMLOCK_* SIMLEASE_ADMIN_TOKEN SIMLEASE_AGENT_ID SIMLEASE_BASELINE "
    "SIMLEASE_DEVICE* SIMLEASE_FENCE* "
    "SIMLEASE_GATEWAY SIMLEASE_IOS_DEVICE_SET* SIMLEASE_LEASE_* SIMLEASE_OUTPUT SIMLEASE_PIN "
    "SIMLEASE_PLAIN_HTTP SIMLEASE_POOL SIMLEASE_RUN SIMLEASE_RUN_* SIMLEASE_TOKEN* SIMLEASE_URL "
    "CLAUDE_CODE_SESSION_ID CODEX_SESSION_ID PI_SESSION_ID "
    # When a job ends, its runner kills every process that has the job's value of one of these.
    "RUNNER_TRACKING_ID JENKINS_NODE_COOKIE JENKINS_SERVER_COOKIE HUDSON_COOKIE "
    "HUDSON_SERVER_COOKIE BUILD_ID VSTS_PROCESS_LOOKUP_ID "
    # The caller's shell, terminal, make, test run, trace and systemd unit.
    "PWD OLDPWD SHLVL _ SSH_TTY SSH_CLIENT SSH_CONNECTION TMUX TMUX_PANE GPG_TTY "
    "MAKEFLAGS MFLAGS MAKELEVEL PYTEST_CURRENT_TEST PYTEST_XDIST_* TRACEPARENT TRACESTATE "
    "NOTIFY_SOCKET LISTEN_FDS LISTEN_FDNAMES LISTEN_PID WATCHDOG_PID WATCHDOG_USEC "
    "INVOCATION_ID JOURNAL_STREAM "
    # Switches for debugging the caller's Python code, which would slow or stop the daemon.
    "PYTHONASYNCIODEBUG PYTHONBREAKPOINT PYTHONDEVMODE PYTHONINSPECT PYTHONOPTIMIZE "
    "PYTHONPROFILEIMPORTTIME PYTHONTRACEMALLOC PYTHONVERBOSE PYTHONWARNINGS"
)
# A job's description and short-lived tokens, by the variable that shows which runner it is under.
# Anywhere else, a variable such as GITHUB_TOKEN is the user's own and hooks may need it.
_DROPPED_UNDER = {
    "GITHUB_ACTIONS": "CI GITHUB_* RUNNER_* ACTIONS_* INPUT_* STATE_*",
    "GITLAB_CI": "CI CI_* GITLAB_CI GITLAB_USER_*",
    "JENKINS_URL": "CI JENKINS_* HUDSON_* BUILD_* JOB_* WORKSPACE* EXECUTOR_NUMBER STAGE_NAME",
    "BUILDKITE": "CI BUILDKITE*",
    "CIRCLECI": "CI CIRCLECI CIRCLE_*",
    "TF_BUILD": "TF_BUILD BUILD_* SYSTEM_* PIPELINE_* AGENT_TEMPDIRECTORY AGENT_JOB*",
    "TEAMCITY_VERSION": "TEAMCITY_* BUILD_*",
    "SIMLEASE_LEASE_ID": "ANDROID_SERIAL ANDROID_ADB_SERVER_PORT",
}
_TEMP_VARIABLES = ("TMPDIR", "TMP", "TEMP", "TEMPDIR")
_CS_DARWIN_USER_TEMP_DIR = 65537


def daemon_environment(home: str, ours: Mapping[str, str]) -> dict[str, str]:
    dropped = _ALWAYS_DROPPED.split()
    for marker, names in _DROPPED_UNDER.items():
        if marker in ours:
            dropped += names.split()
    # A device may add to these two, but no daemon can do without them.
    dropped += set(ours.get(GRANTED_NAMES, "").split()) - {"PATH", "HOME"}
    prefixes = tuple(name[:-1] for name in dropped if name.endswith("*"))
    env = {k: v for k, v in ours.items() if k not in dropped and not k.startswith(prefixes)}
    # Replaced and not removed, since a hook may write to "$TMPDIR/name".
    if temp := _system_temp_folder():
        env |= {name: temp for name in _TEMP_VARIABLES if name in env}
    if search := env.get("PYTHONPATH"):  # The daemon runs in /.
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search.split(os.pathsep)))
    return {**env, "SIMLEASE_HOME": home, ON_DEMAND: "1"}


def _system_temp_folder() -> str | None:
    """One that no job removes when it ends. None if this user may write in none."""
    folders = ["/tmp", "/var/tmp"]
    if sys.platform == "darwin":
        with suppress(OSError, ValueError):
            folders.insert(0, os.confstr(_CS_DARWIN_USER_TEMP_DIR) or "/tmp")
    return next((folder for folder in folders if os.access(folder, os.W_OK | os.X_OK)), None)
