"""What snugnet knows of Arm's Vela compiler beyond its limits: the patterns it matches, its defects, how to run it."""
