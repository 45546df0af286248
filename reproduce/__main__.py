from reproduce.cli import main

if __name__ == "__main__":  # The doctor's processes import this file.
    main()
