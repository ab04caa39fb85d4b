"""What each mode allows, and the checks that enforce it."""
