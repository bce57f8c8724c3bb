"""Known defects of the quantization passes and tools, one module per flow."""

# Tracing imports this on first use, which would cost each replay's child over a second.
import torch._dynamo  # noqa: F401
