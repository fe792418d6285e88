"""Output recorded from real tools, as seeds. It is other people's, so it is not in the checkout."""

import json
from pathlib import Path

_SAMPLES = Path(__file__).parents[3] / "shared" / "tool-outputs"


def recorded(*prefixes):
    """Gives no samples if the folder is absent. JSON is put on one line, for the mutator."""
    paths = sorted(path for prefix in prefixes for path in _SAMPLES.glob(f"{prefix}*"))
    return [
        json.dumps(json.loads(path.read_bytes())).encode()
        if path.suffix == ".json"
        else path.read_bytes()
        for path in paths
    ]
