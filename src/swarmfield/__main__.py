from swarmfield.cli import main

main()
