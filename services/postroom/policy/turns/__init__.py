"""Turns: tell an agent that a thread needs it, one claim at a time."""
