"""What the tests run on: the versions and the CPU that decide a quantized kernel's results."""

import platform
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

# The instruction sets that decide which int8 kernel runs, and whether it can saturate.
CPU_FEATURES = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimd", "asimddp", "i8mm", "sve")
CPU_INFO = Path("/proc/cpuinfo")


def describe_environment() -> dict[str, str]:
    """Nothing is imported to find out."""
    return {"python": platform.python_version(), **_versions("torch", "torchao"), **describe_cpu()}


def _versions(*packages: str) -> dict[str, str]:
    versions = {}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def describe_cpu() -> dict[str, str]:
    """Its name as ``cpu`` and, on Linux, its ``cpu_features``."""
    if not CPU_INFO.exists():
        return {"cpu": platform.machine()}
    first_core = CPU_INFO.read_text("utf-8", "replace").partition("\n\n")[0]
    lines = (line.partition(":") for line in first_core.splitlines())
    facts = {name.strip(): value.strip() for name, _, value in lines}
    words = set(first_core.split())
    features = " ".join(name for name in CPU_FEATURES if name in words)
    return {"cpu": facts.get("model name", platform.machine()), "cpu_features": features or "none"}


def default_config(tier: str | None) -> str:
    """Names what changes results and durations, and no more: a patch release keeps its history."""
    parts = [sys.platform, platform.machine(), f"py{sys.version_info.major}.{sys.version_info.minor}"]
    parts += [name + ".".join(version.split(".")[:2]) for name, version in _versions("torch").items()]
    if tier and tier != "default":
        parts.append(tier)
    return "-".join(parts)
