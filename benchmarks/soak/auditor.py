"""After the faults, tries to renew every lease that was ever granted, and notes the answers.

python -m benchmarks.soak.auditor RECORDS
"""

import contextlib
import sys
from pathlib import Path

from benchmarks.soak.agent import note_calls
from benchmarks.soak.records import NoteWriter, read_notes
from simlease.client.calls import Client, RetryPolicy
from simlease.client.choose import choose_endpoint
from simlease.contract.errors import SimleaseError

NAME = "auditor"


def audit(records):
    client = Client(choose_endpoint(None, None))
    note_calls(NoteWriter(records / f"{NAME}.notes", NAME))
    for note in read_notes(records):
        if note.fence is not None:
            with contextlib.suppress(SimleaseError):
                path = f"/leases/{note.lease}/renew"
                client.call("POST", path, policy=RetryPolicy(outage_ms=30_000))


if __name__ == "__main__":
    audit(Path(sys.argv[1]))
