"""Whether two of a user's functions or objects are certainly the same, so that recorded answers may be reused."""
