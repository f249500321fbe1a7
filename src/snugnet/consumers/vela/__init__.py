"""What Arm's Vela treats as one operator, and what it gets wrong."""
