"""Shows, exports and extracts from a search's e-graph."""
