from urbanbench.cli import main

main()
