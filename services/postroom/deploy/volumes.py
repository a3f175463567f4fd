"""Fill the volumes of compose.yaml, so that each container can read its own credentials and no others."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from postroom.deploy.credentials import (
    ADMIN_KEY,
    CALLOUT_SEED,
    CONSOLE_SECRET,
    ensure_credentials,
    nats_password,
    read_credential,
)
from postroom.dev.state import write_private

CREDENTIALS_BY_VOLUME = {
    "policy": (nats_password("policy"), ADMIN_KEY, CALLOUT_SEED),
    "worker": (nats_password("worker"),),
    "sender": (nats_password("sender"),),
    "leases": (nats_password("leases"),),
    "webhooks": (nats_password("webhooks"),),
    "gateway": (CONSOLE_SECRET,),
    "operator": (ADMIN_KEY,),
}
VOLUMES_WITH_DEMO_CA = ("worker", "sender", "leases", "operator")


def fill_volumes(root: Path, rotate: Collection[str] = ()) -> list[str]:
    """`root` has a folder for each volume. Returns the names of the credentials that are new."""
    made = ensure_credentials(root / "credentials", rotate)
    authority = _demo_authority(root / "mail" / "mail")
    for volume, names in CREDENTIALS_BY_VOLUME.items():
        (root / volume).mkdir(exist_ok=True)
        for name in names:
            write_private(root / volume / name, read_credential(root / "credentials", name))
    for volume in VOLUMES_WITH_DEMO_CA:
        write_private(root / volume / "demo-ca.pem", authority)
    return made


def _demo_authority(folder: Path) -> str:
    """The certificate of the demo mail server's CA, made where `postroom dev-mail` looks for it.

    The services trust it whether the demo runs or not, so it is constrained (RFC 5280 §4.2.1.10) to names that no
    real mail server has (RFC 6761).
    """
    if not (folder / "ca.key").exists():
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "Postroom demo")])
        now = datetime.now(UTC)
        permitted = [x509.DNSName("test"), x509.DNSName("localhost"), x509.IPAddress(ip_network("127.0.0.0/8"))]
        unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
        usage = dict.fromkeys((*unused, "encipher_only", "decipher_only"), False)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=3650))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(x509.NameConstraints(permitted, None), critical=True)
            .add_extension(x509.KeyUsage(digital_signature=True, key_cert_sign=True, crl_sign=True, **usage), True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .sign(key, hashes.SHA256())
        )
        folder.mkdir(parents=True, exist_ok=True)
        write_private(folder / "ca.pem", certificate.public_bytes(Encoding.PEM).decode())
        write_private(folder / "ca.key", key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode())
    return (folder / "ca.pem").read_text()
