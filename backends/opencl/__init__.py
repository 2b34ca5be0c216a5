"""The OpenCL back end: kernels as OpenCL C, and a launcher on pyopencl."""
