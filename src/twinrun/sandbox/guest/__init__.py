"""Scripts passed as text to the sandbox's Python. They import the standard library only."""
