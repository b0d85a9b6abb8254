"""Throw-away servers on loopback, and readers of what a job wrote that share no code with it."""
