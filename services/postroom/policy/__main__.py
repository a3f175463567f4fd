"""Run the policy service."""

import asyncio
import contextlib

import uvloop

from postroom.contract.errors import Unavailable
from postroom.contract.ids import Caller
from postroom.policy.ingress import auth_callout, dispatcher
from postroom.policy.ingress.disconnector import Disconnector
from postroom.policy.ingress.framing import filtering_client, require_filtering
from postroom.policy.ingress.keyring import Keyring
from postroom.policy.ingress.prefilter import Prefilter
from postroom.policy.ingress.throttle import Throttle, Throttles
from postroom.policy.ingress.turn_logins import TurnLogins
from postroom.policy.people.token_logins import TokenLogins
from postroom.policy.provision import create_stores
from postroom.policy.replicas import Replicas
from postroom.policy.settings import PolicySettings
from postroom.policy.wiring import start_parts
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.membership import RENEW_SECONDS, Member
from postroom.runtime.registry import Registry
from postroom.runtime.service import Service, retry_until_available, run
from postroom.runtime.shares import Shares

_OPERATOR_RATE = 2000


async def serve(service: Service, settings: PolicySettings) -> None:
    core = await Bus.connect(service, settings)
    logins = await Bus.connect(service, settings, "policy-auth")
    system = await Bus.connect(service, settings, "policy-system")
    await retry_until_available(lambda: create_stores(core, settings), "JetStream")
    registry = await Registry.open(core)
    shares = Shares(core, registry)
    audit, throttles, replicas = Audit(core, shares), Throttles(Throttle), Replicas(core, "policy")
    keyring = Keyring(core, registry, settings.admin_key.get_secret_value())
    await keyring.mirror.start()

    async def stay_a_member() -> None:
        await replicas.members.renew(Member())
        await replicas.refresh()

    def rate_of(caller: Caller) -> float:
        """NATS spreads a caller's requests evenly, so each replica allows its share of the rate."""
        agent = registry.agent(caller)
        usual = _OPERATOR_RATE if caller.is_operator else settings.requests_per_second
        return ((agent and agent.requests_per_second) or usual) / max(len(replicas.live), 1)

    membership = service.every(RENEW_SECONDS, stay_a_member, "renewing the membership")
    parts = await start_parts(core, registry, keyring, replicas, shares, audit, settings)
    tokens = TokenLogins(core, registry, shares, settings)
    await tokens.start()
    turns = TurnLogins(registry, keyring, tokens, parts.turn_view, parts.turn_keys)
    disconnector = Disconnector(system, registry, keyring, turns, tokens, throttles)
    await disconnector.start()
    prefilter = Prefilter(throttles, turns, tokens, disconnector, audit, rate_of)
    agents = await Bus.connect(service, settings, "policy-door", filtering_client(prefilter.admits))
    await require_filtering(agents.client)
    requests = dispatcher.Dispatcher(
        agents, registry, keyring, turns, tokens, throttles, audit, handlers=parts.handlers, outcome_of=parts.outcome_of
    )
    await agents.listen(dispatcher.SUBJECT, requests.respond)
    seed = settings.callout_seed.get_secret_value()
    callout = auth_callout.AuthCallout(logins, registry, keyring, turns, tokens, disconnector, throttles, audit, seed)
    await logins.listen(auth_callout.SUBJECT, callout.respond)

    await service.serving()
    await asyncio.gather(logins.drain(), agents.drain())
    membership.cancel()
    with contextlib.suppress(Unavailable):
        await replicas.members.leave()
    await audit.flush()
    await service.cancel_tasks()
    await asyncio.gather(*(bus.close() for bus in (agents, logins, system, core)))


def main() -> None:
    run("policy", PolicySettings, serve, uvloop.run)


if __name__ == "__main__":
    main()
