"""The ``[bot]`` table of ``qtest.toml``."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, Struct

Name = Annotated[str, Meta(min_length=1)]


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    opt_out_label: Name = "no-qtest"
    incident_label: Name = "ci-incident"
    rerun_label: Name = "qtest-rerun"
    max_reruns: Annotated[int, Meta(ge=0, le=10)] = 2
    status: bool = False
    annotations: bool = False
    check_name: Name = "qtest triage"
    ignore_checks: tuple[str, ...] = ()
    artifacts: tuple[str, ...] = ("*",)
    max_artifact_megabytes: Annotated[int, Meta(ge=1)] = 200
    configs: dict[str, Name] = {}
    """Glob patterns of job names, each with the config that those jobs are shards of."""

    def ignores(self, check: str) -> bool:
        return _matches(check, self.ignore_checks)

    def wants_artifact(self, name: str) -> bool:
        return _matches(name, self.artifacts)

    def config_of(self, job: str) -> str | None:
        return next((config for pattern, config in self.configs.items() if _matches(job, [pattern])), None)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
