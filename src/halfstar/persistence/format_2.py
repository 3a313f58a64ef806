"""Migration of format 2, which has no limits on updates and does not record which ratings had times."""

import numpy as np

from halfstar.online.history import DIGEST_SIZE
from halfstar.online.priors import create_limits
from halfstar.persistence.records import Record
from halfstar.training.state_validation import require
from halfstar.utils.arrays import Array


def migrate_format_2(description: Record, arrays: dict[str, Array]) -> None:
    """Change the contents of a file with updates to format 3, in place.

    Its stored ratings keep their original rules. Further ones get limits that act only on a burst, so that the
    predictions for a new user stay as they were.
    """
    updates = description["updates"]
    for index, record in enumerate(updates["priors"]):
        numbers = record["numbers"]
        require(type(numbers["noise"]) in (int, float) and numbers["noise"] > 0, "noise is out of range")
        limits = create_limits(numbers["noise"], numbers["drift_memory"])
        numbers |= {"is_strict": False, "user_quota": limits.user_quota, "max_rebuild_cost": limits.max_rebuild_cost}
        record["arrays"]["max_drifts"] = entry = f"max_drifts {index}"
        arrays[entry] = limits.max_drifts
    log_entries = updates["ratings"]["arrays"]
    entry_count = arrays[log_entries["stars"]].size
    log_entries |= {"has_time": "has_time", "batch_digests": "batch_digests"}
    arrays |= {"has_time": np.ones(entry_count, bool), "batch_digests": np.zeros((0, DIGEST_SIZE), np.uint8)}
    updates["format_2_entry_count"] = entry_count
