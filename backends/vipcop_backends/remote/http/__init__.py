"""What every HTTP backend shares: the address, the client, and the meaning of failures."""
