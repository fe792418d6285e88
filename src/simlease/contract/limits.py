"""The stated limits on what a caller may send. docs/guarantees.md lists them."""

BODY_BYTES = 1 << 20
JSON_DEPTH = 16
ID_CHARS = 200
LABEL_CHARS = 200
NAME_CHARS = 200
REQUESTER_CHARS = 256
IDEMPOTENCY_KEY_CHARS = 200
LEASE_ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
PLAIN_NAME_PATTERN = r"^[A-Za-z0-9._-]{1,128}$"
"""Of a run, a team or a tag."""
BASELINE_NAME_PATTERN = r"[a-z0-9][a-z0-9._-]{0,63}"
BASELINE_NOTE_CHARS = 200
OPTIONS = 16
OPTION_VALUE_CHARS = 2_048
SLIM_EXCEPTIONS = 16
"""The categories that one request may name in `except`."""
GROUP_DEVICES = 32
PRIORITY = 1_000
REQUIRED_NAMES = 8
HELD_LEASES = 64
"""That a request may name in `holding`."""
METADATA_KEYS = 16
METADATA_KEY_CHARS = 64
METADATA_VALUE_CHARS = 256
METADATA_CHARS = 2_048
DURATION_MS = 365 * 86_400_000
MIN_TTL_MS = 100
POLL_SECONDS = 60
EXEC_ARGS = 1_000
COMMANDS_PER_LEASE = 64
TUNNELS_PER_LEASE = 128
"""A client keeps up to 100 open. The margin covers those that are still closing."""
EXPOSED_PORTS = 32
EXPOSED_CONNECTIONS = 200
"""Of one lease, including those that wait for the holder."""
STREAMS_PER_LEASE = 256
EVENTS_PER_PAGE = 10_000
FILE_BYTES = 2 << 30
LEASE_FILES_BYTES = 4 << 30
LEASE_FILES = 50_000
WAITING_CALLS = 2_000
QUEUED_CALL_SECONDS = 300
IDENTICAL_STREAMS = 256
ARRIVING_BODIES_BYTES = 64 << 20
UNREAD_REPLY_SECONDS = 60
ANONYMOUS_SECONDS = 12


def too_deep(value: object, levels: int = JSON_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(too_deep(child, levels - 1) for child in children)
