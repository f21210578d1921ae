"""The CUDA kernels around a network, and their memory."""
