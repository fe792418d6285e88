"""One seed's result. It is not in `__main__`, which a spawned process does not import."""

import time
import traceback
from collections import Counter

from support.simulation.world import simulate


def summary(seed):
    began = time.process_time()
    try:
        violation, counts, faults, paths, _ = simulate(seed)
    except Exception:  # Sent as text, because the exception may not be picklable.
        violation = f"seed {seed} breaks the simulator:\n{traceback.format_exc()}"
        counts, faults, paths = Counter(seeds=1), Counter(), Counter()
    counts["cpu"] = time.process_time() - began
    return violation and str(violation), counts, faults, paths
