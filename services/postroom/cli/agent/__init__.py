"""The commands that an agent runs, with its own key."""
