"""What needs no server: how people are named, what a token says, and whom its holder signs in as."""

import contextlib

import jwt
import pytest
import yaml
from pydantic import ValidationError

from postroom.contract.errors import Unauthenticated
from postroom.contract.fleet import Tenant
from postroom.contract.keys import new_key
from postroom.policy.people.roles import role_of
from postroom.policy.people.tokens import Person, read_token
from postroom.policy.settings import ADMIN, PolicySettings
from postroom.runtime.nkeys import new_seed

URL = "https://mail.example.com"
TENANTS = yaml.safe_load("""
acme:
  people: [group:acme, "email:*@Acme.test"]
  mailboxes: {support: {address: support@acme.test}}
  agents:
    owner: {admin: true, people: [group:owners]}
    boss: {mailboxes: {support: [approve]}, people: [group:bosses]}
    helper: {mailboxes: {support: [read]}, people: [group:acme, group:ops, group:globex]}
    twin: {people: [group:twins]}
    ada: {people: [email:ada@acme.test]}
globex:
  people: [group:globex]
  agents: {helper: {people: [group:globex]}}
""")


def settings(**changes):
    needed = {"nats_password": "x", "admin_key": new_key(ADMIN), "callout_seed": new_seed()}
    return PolicySettings(**needed | {"oidc_issuer": "https://id.example.com", "public_url": URL} | changes)


def person(groups_claim="groups", **claims):
    claims = {"iss": "https://id.example.com", "aud": URL, "sub": "u-1", "exp": 2} | claims
    return read_token(jwt.encode(claims, None, "none"), settings(oidc_groups_claim=groups_claim), now=1)[1]


def role(**claims):
    tenants = [(name, Tenant.model_validate(tenant)) for name, tenant in TENANTS.items()]
    return str(role_of(person(**claims), ["group:ops"], tenants))


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({"groups": ["acme"]}, "acme.helper"),
        ({"groups": ["acme", "bosses"]}, "acme.boss"),
        ({"groups": ["acme", "bosses", "owners"]}, "acme.owner"),
        ({"groups": ["acme", "owners", "ops"]}, "system.oidc"),
        ({"groups": ["acme", "bosses", "owners", "ops"], "aud": [URL, f"{URL}/mcp"]}, "acme.helper"),
        ({"groups": "acme", "email": "Ada@acme.test", "email_verified": True}, "acme.ada"),
        ({"groups": ["acme"], "email": "ada@acme.test"}, "acme.helper"),
        ({"groups": ["globex", "owners"]}, "globex.helper"),
    ],
)
def test_a_person_gets_the_highest_role_that_their_own_tenant_gives_them(claims, expected):
    assert role(**claims) == expected


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"groups": ["owners"]}, "no operator or agent"),
        ({"groups": ["Acme"]}, "no operator or agent"),
        ({"email": "ada@acme.test", "email_verified": "false"}, "no operator or agent"),
        ({"groups": ["ops"], "aud": f"{URL}/mcp"}, "no agent that may use MCP"),
        ({"groups": ["acme", "twins"]}, "acme.helper, acme.twin"),
        ({"groups": ["acme", "owners", "globex"]}, "acme.owner, globex.helper"),
    ],
)
def test_a_person_with_no_role_or_two_is_refused(claims, words):
    with pytest.raises(Unauthenticated, match=words):
        role(**claims)


def test_groups_may_be_in_a_nested_claim_or_one_with_dots_in_its_name():
    assert "group:a" in person("realm_access.roles", realm_access={"roles": ["a", 1]}).entries
    assert "group:a" in person("https://x.test/groups", **{"https://x.test/groups": ["a"]}).entries
    assert person("sub.roles").entries == {"sub:u-1"}


@pytest.mark.parametrize("claim", ["sub", "aud", "exp", "nbf", "name", "email", "email_verified", "groups"])
@pytest.mark.parametrize("value", ["\ud800", ["\ud800", {}], {"a": []}, 10**400, float("nan"), None], ids=range(6))
def test_an_odd_claim_is_refused_or_gives_a_person_who_can_be_stored(claim, value):
    with contextlib.suppress(Unauthenticated):
        found = person(**{claim: value})
        assert Person.model_validate_json(found.model_dump_json()) == found


def test_a_name_cannot_pass_for_somebody_else():
    assert person(name="Bob <bob@acme.test>\n\u202e", email="bob@acme.test").name == "Bob bob@acme.test <u-1>"


@pytest.mark.parametrize(
    "typed", ["[group:Mail Team, sub:7]", "'Group: Mail Team , sub:7'", "[group: Mail Team, sub:7]"]
)
def test_people_can_be_typed_in_the_usual_ways(typed):
    assert Tenant(people=yaml.safe_load(typed)).people == ("group:Mail Team", "sub:7")


@pytest.mark.parametrize("entry", ["ada@acme.test", "*", "group:", "sub:*", "email:*", "email:a*@acme.test"])
def test_an_entry_that_names_nobody_is_refused_with_the_right_forms(entry):
    with pytest.raises(ValidationError, match="group:NAME"):
        Tenant(people=[entry])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"oidc_issuer": "http://id.example.com"}, "https://"),
        ({"oidc_issuer": "http://localhost.example.com"}, "https://"),
        ({"public_url": None}, "needs POSTROOM_PUBLIC_URL"),
        ({"oidc_issuer": None, "oidc_client_id": "console"}, "needs POSTROOM_OIDC_ISSUER"),
        ({"oidc_client_id": "console", "oidc_mcp_audiences": "a, console"}, "must differ"),
    ],
)
def test_settings_that_cannot_work_say_why(changes, words):
    with pytest.raises(ValidationError, match=words):
        settings(**changes)
