"""The vocabulary that every layer and every backend shares."""
