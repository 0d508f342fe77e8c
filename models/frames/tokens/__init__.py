"""The published frame model (Abdalla, 2022): a transformer on the tokens of a VQGAN."""
