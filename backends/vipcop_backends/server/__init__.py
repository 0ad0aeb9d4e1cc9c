"""The server behind `vipcop serve`: the self-hosted TabPFN `/predict` protocol."""
