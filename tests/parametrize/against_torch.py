"""Builds the same generated classes with torch's decorators and with ours, and compares what runs.

It is a script, because importing ``torch.testing._internal`` freezes flags for the whole process.
"""

import dataclasses
import enum
import random
import sys
import unittest
from types import SimpleNamespace

import numpy as np
import torch
from torch.testing._internal import common_device_type, common_utils
from torch.testing._internal.opinfo.core import DecorateInfo, OpInfo

import parametrize
import qtest

TORCH = SimpleNamespace(**vars(common_utils) | vars(common_device_type))
OURS = SimpleNamespace(**vars(parametrize) | {name: getattr(qtest, name) for name in qtest.__all__})

Plain, Counted = enum.Enum("Plain", "A"), enum.IntEnum("Counted", "A")
Worded = enum.Enum("Worded", {"A": "a"}, type=str)
DTYPES = [torch.float32, torch.float16, torch.int8, torch.uint8, torch.bool, torch.complex64]
OPS = [
    OpInfo("add", op=torch.add, dtypes=DTYPES[:3], sample_inputs_func=len),
    OpInfo("linalg.norm", variant_test_name="a.b", dtypes=DTYPES[1:], sample_inputs_func=len),
    OpInfo(
        "abs",
        dtypes=DTYPES[:4],
        supports_autograd=False,
        sample_inputs_func=len,
        skips=[
            DecorateInfo(unittest.skip("no"), "Generic", "test_f", device_type="cpu", dtypes=[torch.int8])
        ],
    ),
]
VALUES = [
    *(0, 1, -1, True, 10**20, 0.5, -1.5, 2.0, 1e-5, 1e20, float("inf"), float("nan")),
    *("1", "1_5", "", "a.b", "a b/c", "aten::add", "a[0]", "two\nlines", "é"),
    *(None, b"x", 1j, (1, 2), (), [1], {"a": 1}, int, len, dataclasses.make_dataclass("Data", [])()),
    *(Plain.A, Counted.A, Worded.A, np.float32(0.5), np.float64(0.5), np.int64(3)),
    *(torch.half, torch.qint8, torch.device("cuda:0"), torch.Size([2]), torch.ones(2), OPS[1]),
]
# Later releases of torch refuse an explicit name with a dot, which we keep and make selectable.
DOT = "_" if hasattr(common_utils, "validate_test_name") else "."
NAME_FNS = [None, None, None, lambda *values: "", lambda *values: f"n{DOT}{len(repr(values))}"]


def entry(api, rng, width):
    values = rng.choices(VALUES, k=width)
    value = values[0] if width == 1 else rng.choice([tuple, list])(values)
    if rng.random() < 0.75:
        return value
    decorators = rng.choice([None, [unittest.skip("no")]])
    return api.subtest(value, name=rng.choice([None, "", "first", f"v0{DOT}5"]), decorators=decorators)


def adapter(name, arguments):
    if len(name) % 3:
        yield f"{name}_again", arguments
        yield None
    yield name, arguments


def generic_layer(api, rng, letter):
    names = [f"{letter}{index}" for index in range(rng.choice([1, 1, 2, 3]))]
    values = [entry(api, rng, len(names)) for _ in range(rng.randint(1, 4))]
    layer = api.parametrize(rng.choice([",", ", "]).join(names), values, rng.choice(NAME_FNS))
    return api.reparametrize(layer, adapter) if rng.random() < 0.15 else layer


def dtype_layers(api, rng):
    some = rng.sample(DTYPES, 3)
    rule = rng.choice([*(api.OpDTypes[name] for name in qtest.OpDTypes.__members__), some])
    allowed = rng.choice([None, some]) if rule is not api.OpDTypes.none else None
    return rng.choice(
        [
            [],
            [api.dtypes(*some)],
            [api.dtypes(tuple(some), tuple(some[:2]))],
            [api.dtypesIfCPU(some[0]), api.dtypesIfCUDA(some[1]), api.dtypes(some[2])],
            [api.parametrize("dtype", some)],
            [api.ops(OPS, dtypes=rule, allowed_dtypes=allowed)],
            [api.ops(OPS, dtypes=rule, allowed_dtypes=allowed)],
        ]
    )


def condition_layers(api, rng):
    conditions = [api.onlyCPU, api.onlyCUDA, api.skipMeta, api.onlyNativeDeviceTypes, api.expectedFailureCPU]
    conditions += [api.skipCPUIf(rng.random() < 0.5, "no"), api.skipCUDAIf(True, "no"), api.onlyOn(["cuda"])]
    return rng.sample(conditions, rng.choice([0, 0, 1]))


def outcomes(api, seed):
    """Each test's outcome and arguments by name, or None if the class is refused or gets no test."""
    rng, seen = random.Random(seed), []
    on_devices = rng.random() < 0.5
    layers = [generic_layer(api, rng, letter) for letter in "abc"[: rng.randint(not on_devices, 3)]]
    if on_devices:
        layers += dtype_layers(api, rng) + condition_layers(api, rng)
    rng.shuffle(layers)
    if rng.random() < 0.3:  # On top: torch lets a decorator further down leak to later cases.
        layers.append(api.decorateIf(unittest.skip("no"), lambda given: len(repr(given.get("a0"))) % 2))

    def test_f(self, device=None, **arguments):
        seen.append((device, {name: repr(value) for name, value in arguments.items()}))

    for layer in layers:
        test_f = layer(test_f)
    scope = {"Generic": type("Generic", (unittest.TestCase,), {"test_f": test_f})}
    try:
        if on_devices:
            api.instantiate_device_type_tests(scope["Generic"], scope, only_for="cpu")
        else:
            api.instantiate_parametrized_tests(scope["Generic"])
    except AssertionError:
        return None
    ((class_name, cls),) = scope.items()
    names = [name for name in dir(cls) if name.startswith("test_f")]
    return {f"{class_name}.{name}": _call(cls, name, seen) for name in names} or None


def _call(cls, name, seen):
    seen.clear()
    try:
        getattr(cls(name), name)()
    except (unittest.SkipTest, AssertionError) as error:
        return type(error).__name__
    return list(seen)


def main(count):
    compared = refused = 0
    for seed in range(count):
        theirs, ours = outcomes(TORCH, seed), outcomes(OURS, seed)
        assert ours == theirs, f"seed {seed}:\nours:  {ours}\ntorch: {theirs}"
        compared += len(ours or ())
        refused += ours is None
    print(f"{compared} tests agree, and {refused} classes are refused by both")


if __name__ == "__main__":
    main(int(sys.argv[1]))
