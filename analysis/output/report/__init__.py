"""One HTML file that shows a collaboration what some runs found."""
