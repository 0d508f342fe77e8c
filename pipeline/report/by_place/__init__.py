"""The part of a report that goes cell by cell and season by season."""
