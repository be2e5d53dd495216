"""Checks of what users bring: tables, targets, settings and stored pickles."""
