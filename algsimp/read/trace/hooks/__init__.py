"""What instrumented code calls in place of its own instructions, to show them to the active tape."""
