"""What the machine allows: threads, compiled loops, Ctrl-C, time and memory."""
