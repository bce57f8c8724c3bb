"""Each quantization flow, checked by structure and by numbers."""
