VERSION = "0.3.0"

# Raise this whenever the same inputs and settings give another result. Work of another method is then made anew.
METHOD = 3
