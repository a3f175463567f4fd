"""Test Vault as the leases service uses it, and name the fix for the first thing that is wrong."""

from postroom.contract.errors import Unavailable
from postroom.contract.ids import SYSTEM
from postroom.contract.operations import Finding, Findings
from postroom.leases.issuer import Issuer
from postroom.leases.vault_session import VaultSession
from postroom.runtime.vault import Missing, Vault

_PROBE = f"{SYSTEM}.doctor"  # No mailbox can have this name.
_INIT = "Run `postroom vault init` with an administrator's VAULT_TOKEN, and the same mount as POSTROOM_VAULT_MOUNT."


async def examine(vault: Vault, session: VaultSession, issuer: Issuer) -> Findings:
    async def serves() -> str:
        if (await vault.call("get", "sys/seal-status", None)).get("sealed"):
            raise Unavailable(f"Vault at {vault.address} is sealed.")
        return f"Vault at {vault.address} is unsealed."

    async def logs_in() -> str:
        policies = (await session.call("get", "auth/token/lookup-self"))["data"]["policies"]
        return f"The leases service is logged in, with the policies {', '.join(policies)}."

    async def leases() -> str:
        wrapped = await issuer.mint(_PROBE, 10)
        token = (await vault.call("post", "sys/wrapping/unwrap", wrapped["token"]))["auth"]["client_token"]
        try:
            await vault.call("get", f"{vault.mount}/data/mailboxes/{_PROBE}", token)
        except Missing as error:
            if "no handler" in error.message:
                raise Unavailable(f"Vault has no mount {vault.mount}.") from None
        return f"A lease can be issued, unwrapped and used on the mount {vault.mount}."

    findings = []
    for check, test, fix in (
        ("vault", serves, "Start or unseal Vault, and check POSTROOM_VAULT_ADDR and POSTROOM_VAULT_CA_FILE."),
        ("vault login", logs_in, "Check the leases service's Vault credentials and POSTROOM_VAULT_NAMESPACE."),
        ("vault lease", leases, _INIT),
    ):
        try:
            findings.append(Finding(check=check, ok=True, detail=await test()))
        except Unavailable as error:
            findings.append(Finding(check=check, ok=False, detail=error.message, fix=fix))
            break
    return Findings(findings=findings)
