import subprocess
import sys
from pathlib import Path

import schemathesis

from postroom.contract.actions import ACTIONS
from postroom.contract.events import DATA
from postroom.contract.operations import OPERATIONS

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,unsupported_method"
)


async def test_the_document_is_valid_openapi_with_every_action_and_needs_no_key(http):
    document = (await http().get("/openapi.json")).json()
    schemathesis.openapi.from_dict(document).validate()
    assert document["openapi"].startswith("3.1")
    assert {f"/v1/{name}" for name in ACTIONS | OPERATIONS} <= document["paths"].keys()


async def test_each_type_of_event_has_a_schema_of_its_own(http):
    schemas = (await http().get("/openapi.json")).json()["components"]["schemas"]

    def named(reference):
        return schemas[reference.rpartition("/")[2]]

    by_type = named(schemas["Claimed"]["properties"]["event"]["$ref"])["discriminator"]["mapping"]
    titles = {kind: named(named(each)["properties"]["data"]["$ref"])["title"] for kind, each in by_type.items()}
    assert titles == {kind: model.__name__ for kind, model in DATA.items()}


async def test_generated_requests_get_only_the_documented_answers(stack, make_tenant, tmp_path):
    agents = {"helper": {"mailboxes": {"support": ["read", "write", "delete"]}, "requests_per_second": 10_000}}
    tenant = await make_tenant(agents=agents)
    tenant.deliver()
    run = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{stack.url('gateway')}/openapi.json"),
            *("--header", f"Authorization: Bearer {tenant.key()}", "--include-tag", "agents", "--checks", CHECKS),
            *("--phases", "fuzzing", "--max-examples", "4", "--seed", "1", "--generation-database", "none"),
            *("--exclude-operation-id", "next"),  # It would be asked to wait for minutes.
            *("--suppress-health-check", "all", "--request-timeout", "45"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
