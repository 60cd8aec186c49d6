"""Starting a stage's processes: thread settings, torchrun and GPUs."""
