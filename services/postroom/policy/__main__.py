"""Run the policy service."""

import asyncio
import contextlib

from postroom.contract.errors import Unavailable
from postroom.contract.ids import Caller
from postroom.policy.door import callout, door
from postroom.policy.door.enforcer import Enforcer
from postroom.policy.door.framing import door_client
from postroom.policy.door.keyring import Keyring
from postroom.policy.door.screen import Screen
from postroom.policy.door.throttle import Throttles
from postroom.policy.parts import Parts
from postroom.policy.peers import Peers
from postroom.policy.provision import create_stores
from postroom.policy.settings import PolicySettings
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
    audit, throttles, replicas = Audit(core), Throttles(), Peers(core, "policy")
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
    parts = Parts(core, registry, keyring, replicas, Shares(core, registry), audit, settings)
    await parts.start()
    enforcer = Enforcer(system, registry, keyring, throttles)
    await enforcer.start()
    screen = Screen(throttles, enforcer, audit, rate_of)
    agents = await Bus.connect(service, settings, "policy-door", door_client(screen.admits))
    requests = door.Door(
        agents, registry, keyring, throttles, audit, handlers=parts.handlers(), outcome_of=parts.oversight.outcome
    )
    await agents.listen(door.SUBJECT, requests.respond)
    seed = settings.callout_seed.get_secret_value()
    await logins.listen(callout.SUBJECT, callout.Callout(logins, registry, keyring, throttles, audit, seed).respond)

    await service.serving()
    await asyncio.gather(logins.drain(), agents.drain())
    membership.cancel()
    with contextlib.suppress(Unavailable):
        await replicas.members.leave()
    await audit.flush()
    await service.cancel_tasks()
    await asyncio.gather(*(bus.close() for bus in (agents, logins, system, core)))


def main() -> None:
    run("policy", PolicySettings, serve)


if __name__ == "__main__":
    main()
