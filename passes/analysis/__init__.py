"""Facts about a function. An analysis changes nothing, and is stale once the function changes."""
