"""Runs on disk: the folder's files, and which stored backends may be called."""
