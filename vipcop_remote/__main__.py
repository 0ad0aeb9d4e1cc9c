from vipcop_remote.cli.app import main

main()
