"""The suites of torchao, outside PT2E. See docs/torchao.md."""
