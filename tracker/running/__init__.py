"""From planned runs to stored rows, on threads, processes or a cluster."""
