"""What the records of torchao are built from."""
