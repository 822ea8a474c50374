from tickwatch_service.cli import main

main()
