"""The parts of a soak that can be left out, and the files by which it steers its processes."""

TLS = "tls"
STORE_CRASH = "store-crash"
BROWSERS = "browsers"
AGENT_DEVICE = "agent-device"
NOISE = "noise"
UPGRADE = "upgrade"
PARTS = frozenset({TLS, STORE_CRASH, BROWSERS, AGENT_DEVICE, NOISE, UPGRADE})
MIXED_PARTS = frozenset({TLS, STORE_CRASH})
"""The others check what release 0.1.0 does not promise, or leave no daemon on it."""

REST = "rest"
"""While this file is among the records, agents ask for nothing."""
UPGRADING = "upgrading"
"""While this one is, some daemon runs release 0.1.0."""
FLOOD = "flood"
"""While this one is, the noisy token sends the load that it names."""
LINGER = "linger"
"""While this one is, agents that renew by themselves keep each lease past its first TTL."""
