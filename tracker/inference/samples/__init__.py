"""From weighted samples of one posterior to its summary."""
