"""What the networks and recipes of several families are built from."""
