"""The experiment file: its schema, and what each scenario means."""
