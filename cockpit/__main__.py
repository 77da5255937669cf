from cockpit.cli.start import main

main()
