"""The `Scorer` and what it stands on. Every model call passes through here."""
