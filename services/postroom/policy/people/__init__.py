"""Logins with an OpenID Connect token: whether it is genuine, and whom it stands for."""
