"""GitHub's own description of its API, which keeps the loopback server and the client honest."""

import re
from functools import cache, cached_property

import jsonschema
import msgspec
import pytest

from tests.docs import ROOT

DESCRIPTION = ROOT / ".tools/openapi/node_modules/@octokit/openapi/generated/api.github.com.json"
INSTALL = "npm install --prefix .tools/openapi @octokit/openapi@24.0.0"
_BLANKS = {"string": "x", "integer": 1, "number": 1, "boolean": False, "array": []}
_FORMATS = {"date-time": "2027-01-01T00:00:00Z", "uri": "https://github.example/x"}


@cache
def description():
    if not DESCRIPTION.is_file():
        pytest.fail(f"GitHub's OpenAPI description is not installed. Run: {INSTALL}", pytrace=False)
    return msgspec.json.decode(DESCRIPTION.read_bytes())


@cache
def _component(reference):
    node = description()
    for part in reference.split("/")[1:]:
        node = node[part]
    return plain(node)


def plain(node):
    """As JSON Schema: references resolved, and OpenAPI's ``nullable`` spelled as a type."""
    if isinstance(node, list):
        return [plain(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _component(node["$ref"])
    node = {key: plain(value) for key, value in node.items() if key not in ("example", "examples")}
    if node.get("nullable") is True:
        return {"anyOf": [{"type": "null"}, {key: value for key, value in node.items() if key != "nullable"}]}
    return node


def complete(schema, value=...):
    """The value with a blank for each required field that it lacks. A field that GitHub lacks is refused."""
    if options := schema.get("anyOf") or schema.get("oneOf"):
        if value in (..., None) and {"type": "null"} in options:
            return None
        fitting = (each for each in options if not isinstance(value, dict) or _declares(each, value))
        return complete(next(each for each in fitting if each != {"type": "null"}), value)
    if isinstance(value, list):
        return [complete(schema["items"], item) for item in value]
    if schema.get("type") == "object" and value is not None:
        required = schema.get("required", ())
        # The description requires a few fields that it does not describe.
        fields = {key: {"type": "string"} for key in required} | schema.get("properties", {})
        given = dict.fromkeys(required, ...) | ({} if value is ... else value)
        return {key: complete(fields[key], item) for key, item in given.items()}
    if value is not ...:
        return value
    return (
        schema["enum"][0] if "enum" in schema else _FORMATS.get(schema.get("format"), _BLANKS[schema["type"]])
    )


def _declares(schema, value):
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(_declares(option, value) for option in options)
    return value.keys() <= schema.get("properties", {}).keys()


def _validate(schema, value):
    jsonschema.Draft4Validator(schema).validate(value)


class Operation:
    """One endpoint, named as in the description: ``GET /repos/{owner}/{repo}``."""

    def __init__(self, method, template):
        self.method = method
        self.template = template
        self.pattern = re.compile(
            re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template.replace("{path}", "(?P<path>.+)"))
        )

    @cached_property
    def _described(self):
        return plain(description()["paths"][self.template][self.method.lower()])

    def check_request(self, parameters, body):
        declared = {each["name"]: each["schema"] for each in self._described.get("parameters", ())}
        for name, text in parameters.items():
            _validate(declared[name], int(text) if declared[name].get("type") == "integer" else text)
        expected = self._described.get("requestBody")
        if body is None:
            assert not (expected and expected.get("required")), f"{self.template} needs a body"
            return
        schema = expected["content"]["application/json"]["schema"]
        assert body.keys() <= schema["properties"].keys(), f"{self.template} has no such field"
        _validate(schema, body)

    def reply(self, status, value):
        """The whole, valid body for the given fields."""
        return self._reply(status, msgspec.json.encode(value))

    @cache  # noqa: B019 - operations live as long as the process, and checking a reply is slow.
    def _reply(self, status, encoded):
        responses = self._described["responses"]
        if status >= 400:
            # Limits, permissions and server errors can meet any request, and few endpoints list them.
            schema = _component("#/components/schemas/basic-error")
        elif content := responses[str(status)].get("content"):
            schema = content["application/json"]["schema"]
        else:
            return b""
        whole = complete(schema, msgspec.json.decode(encoded))
        _validate(schema, whole)
        return msgspec.json.encode(whole)
