"""What trainers need of a loader."""
