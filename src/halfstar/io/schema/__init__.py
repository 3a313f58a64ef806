"""Schema inference: from a raw table to users, items, values and times."""
