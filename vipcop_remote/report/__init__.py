"""What people and programs are told: a run's summary, and a dry run's quote."""
