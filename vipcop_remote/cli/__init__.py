"""The `vipcop` command. Each command imports the library only when it runs, so that `--help` is instant."""
