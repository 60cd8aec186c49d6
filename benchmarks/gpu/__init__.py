"""Speed on a GPU. `make bench-gpu` runs it, and docs/scaling.md explains its figures."""
