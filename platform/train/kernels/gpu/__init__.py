"""Training on NVIDIA GPUs from Ampere on: bfloat16 products, Triton kernels and CUDA graphs."""
