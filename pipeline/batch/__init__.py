"""Many simulations at once: finding them, and the table that compares them."""
