"""`trtrun doctor`: what is installed, the known traps, and a self-test."""
