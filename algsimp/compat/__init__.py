"""Stand-ins for other libraries' entry points."""
