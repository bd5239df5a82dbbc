"""Code-v0: write a program that passes tests."""
