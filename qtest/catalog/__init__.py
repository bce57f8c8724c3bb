"""What we know about torch and torchao. It imports the engines, and no engine imports it."""
