"""What every HTTP backend shares: the client, the meaning of failures, and the encodings."""
