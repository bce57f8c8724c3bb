"""The ``[bot]`` table of ``qtest.toml``."""

from typing import Annotated

from msgspec import Meta, Struct

from qtest.triage.config import matches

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
        return matches(check, *self.ignore_checks)

    def wants_artifact(self, name: str) -> bool:
        return matches(name, *self.artifacts)

    def config_of(self, job: str) -> str | None:
        return next((config for pattern, config in self.configs.items() if matches(job, pattern)), None)
