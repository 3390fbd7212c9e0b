"""What the questions share: rounds, timing, fresh processes and tables."""
