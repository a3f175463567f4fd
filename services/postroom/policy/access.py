"""Look up, in today's registry, what a call may touch."""

from postroom.contract.errors import Forbidden, Invalid, NotFound, Unauthenticated
from postroom.contract.fleet import Agent, Tenant
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.requests import InMailbox
from postroom.policy.call import Call
from postroom.policy.grants import Grant, grant_on
from postroom.runtime.registry import Registry


def tenant_of(registry: Registry, caller: Caller) -> Tenant:
    if registry.agent(caller) is None:
        raise Unauthenticated("Invalid API key. Its agent has been removed from the fleet.")
    return registry.tenants[caller.tenant].tenant


def agent_of(registry: Registry, caller: Caller) -> Agent:
    return tenant_of(registry, caller).agents[caller.agent]


async def authorize(registry: Registry, call: Call, request: InMailbox) -> Grant:
    """The caller's grant on the mailbox that the request names, if it covers the request. Else raises."""

    def check() -> Grant:
        grant = grant_on(call.caller, tenant_of(registry, call.caller), request.mailbox, call.turn)
        call.mailbox = grant.ref
        grant.permit(call.action, request)
        return grant

    try:
        return check()
    except Forbidden:
        await registry.sync()  # It may have been granted through another replica a moment ago.
        return check()


async def overseen(registry: Registry, call: Call, request: InMailbox) -> Grant | MailboxRef:
    """As `authorize`, for an action that an operator may also call, on any mailbox."""
    if not call.is_overseer:
        return await authorize(registry, call, request)
    if not request.mailbox:
        raise Invalid("mailbox: required of an operator or admin, as <tenant>.<mailbox>.")
    await registry.sync()
    if not registry.mailbox(ref := MailboxRef.parse(request.mailbox)):
        raise NotFound(f"The fleet has no mailbox {ref}.")
    call.mailbox = ref
    return ref
