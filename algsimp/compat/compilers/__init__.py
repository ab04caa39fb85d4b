"""The simplifier in front of PyTorch's and JAX's compilers."""
