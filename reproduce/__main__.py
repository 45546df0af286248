from reproduce._cli import main

main()
