"""How far each scenario moves a noiseless fit, how large a systematic may be, and which cut removes it."""
