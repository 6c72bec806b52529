"""What a kernel may return on a target, and whether a device did."""
