"""Back up JetStream while the fleet runs, and restore it."""
