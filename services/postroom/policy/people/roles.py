"""Whom a person signs in as. No I/O.

Only an operator says who the operators are, and who belongs to a tenant. An agent's `people`, which the tenant's admin
may write, choose among the tenant's own. So an admin can neither capture another tenant's people nor lock them out.
"""

from collections.abc import Iterable

from postroom.contract.errors import Unauthenticated
from postroom.contract.fleet import Agent, Tenant
from postroom.contract.ids import SYSTEM, Caller
from postroom.contract.scopes import Scope
from postroom.policy.people.tokens import Person

OPERATOR = Caller(SYSTEM, "oidc")


def role_of(person: Person, operators: Iterable[str], tenants: Iterable[tuple[str, Tenant]]) -> Caller:
    """An operator before an admin, an approver and any other agent; then an agent that names the person alone.

    A model holds a token for MCP, so such a token is never an operator, an admin or an approver.
    """
    if not person.is_for_mcp and not person.entries.isdisjoint(operators):
        return OPERATOR
    ranks = {
        Caller(tenant_id, name): (agent.admin, _approves(agent), any(map(_names_one, matched)))
        for tenant_id, tenant in tenants
        if not person.entries.isdisjoint(tenant.people)
        for name, agent in tenant.agents.items()
        if (matched := person.entries.intersection(agent.people))
        and not (person.is_for_mcp and (agent.admin or _approves(agent)))
    }
    if not ranks:
        kind = "agent that may use MCP" if person.is_for_mcp else "operator or agent"
        raise Unauthenticated(f"no {kind} has this person in `people`, which must also name them in its tenant")
    highest = max(ranks.values())
    is_in_several = len({caller.tenant for caller in ranks}) > 1
    best = sorted(caller for caller, rank in ranks.items() if is_in_several or rank == highest)
    if len(best) > 1:
        raise Unauthenticated(f"this person could be any of {', '.join(map(str, best[:5]))}")
    return best[0]


def _approves(agent: Agent) -> bool:
    return any(Scope.APPROVE in scopes for scopes in agent.mailboxes.values())


def _names_one(entry: str) -> bool:
    return not entry.startswith(("group:", "email:*@"))
