"""The `torch.compile` back end and `onekernel.explain`."""
