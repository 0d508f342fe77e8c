"""Scores of records of fixed places: cell by cell, season by season, and beside three references."""
