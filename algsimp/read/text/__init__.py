"""Program text into the IR."""
