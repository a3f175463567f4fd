"""What Compose and the Helm chart run around the services: credentials, Compose's Vault, and a self-test."""
