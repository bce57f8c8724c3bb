"""What each operator should compute, in NumPy alone, so that no reference calls the kernel it judges."""
