"""Known defects of the quantization passes and tools, one module per flow."""
