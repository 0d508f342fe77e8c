"""From users' files to one canonical, lazy Dataset (`record.py`), and back (`layout.py`, `writing.py`)."""
