VERSION = "0.2.0.dev0"

# Raise this whenever the same inputs and settings give another result. Work of another method is then made anew.
METHOD = 3
