"""The models that go through the flows: single layers, topologies and architectures."""
