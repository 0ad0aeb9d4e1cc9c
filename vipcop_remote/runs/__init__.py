"""Runs on disk: the folder's files, the user's cache, and which stored backends may be called."""
