"""Statistics on arrays, with no input or output."""
