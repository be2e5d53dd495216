"""Speed, memory and robustness, measured. See docs/speed.md."""
