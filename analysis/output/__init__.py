"""What is shown of stored runs: descriptions, tables, figures and the report."""
