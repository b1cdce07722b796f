"""`eager`: DALI's operators, run at once on a batch."""
