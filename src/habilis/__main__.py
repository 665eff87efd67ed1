from habilis.cli import main

main()
