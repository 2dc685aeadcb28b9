"""Fast versions of inner loops, in numba and Triton. Tests hold each to a plain one."""
