"""The webhooks service: it posts what policy gives it, and can reach nothing else of the fleet."""
