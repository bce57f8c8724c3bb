"""The models that go through the flows: single layers, topologies and architectures."""

from qtest.catalog.models.architectures import ARCHITECTURES
from qtest.catalog.models.layers import OPERATORS
from qtest.catalog.models.topologies import TOPOLOGIES

MODELS = (*OPERATORS, *TOPOLOGIES, *ARCHITECTURES)
"""Every model for the static flows."""
