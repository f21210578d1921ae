"""`SegNet` and its result."""
