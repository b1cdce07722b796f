"""`vision.decode`: encoded bytes to an image of one size."""
