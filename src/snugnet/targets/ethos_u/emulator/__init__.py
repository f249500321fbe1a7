"""What an Ethos-U computes from a command stream. Commands run in order, so timing and missing waits do not show."""
