"""Where each piece of work lies, whether it is current, and what it requires. Plain Python, and quick to import."""
