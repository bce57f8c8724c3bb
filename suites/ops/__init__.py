"""Each quantized operator against an exact reference."""
