from partcheck.cli.main import main

main()
