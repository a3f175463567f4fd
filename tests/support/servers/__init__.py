"""Mail servers other than Dovecot, from Debian, unpacked privately and run on loopback."""
