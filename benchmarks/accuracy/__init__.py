"""The tables of docs/accuracy.md, and of the README beside this file."""
