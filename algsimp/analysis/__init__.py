"""What is known of a program's values."""
