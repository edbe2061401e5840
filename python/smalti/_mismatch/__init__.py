"""`assert_matches`: says where a function differs from its reference, and why."""
