"""What the user's code takes in beyond its arguments: files, modules and its surroundings."""
