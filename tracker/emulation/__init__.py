"""A quick stand-in for a slow model: its calls, its regression, and the rounds that train and check it."""
