"""`python -m ehrshift`, which is how a Ray job runs the uploaded working directory."""

from .cli import main

if __name__ == "__main__":
    main()
