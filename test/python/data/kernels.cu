// Kernels for nvcc. Its PTX for them is right on hardware, so it shows whether the GPU executor is.

#include <cuda/barrier>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#define KERNEL extern "C" __global__ void

KERNEL shuffles(const int *x, int *y, int amount, int width) {
  int t = threadIdx.x, n = blockDim.x;
  y[t] = __shfl_sync(~0u, x[t], amount, width);
  y[n + t] = __shfl_up_sync(~0u, x[t], amount, width);
  y[2 * n + t] = __shfl_down_sync(~0u, x[t], amount, width);
  y[3 * n + t] = __shfl_xor_sync(~0u, x[t], amount, width);
  y[4 * n + t] = __ballot_sync(~0u, x[t] & 1);
  y[5 * n + t] = __reduce_max_sync(~0u, x[t]);
}

KERNEL bits(const unsigned *x, const unsigned *y, unsigned *z) {
  unsigned t = threadIdx.x, a = x[t], b = y[t];
  unsigned results[] = {
      __umulhi(a, b), (unsigned)__mulhi(a, b), (unsigned)__clz(a), (unsigned)__popc(a), __brev(a),
      __byte_perm(a, b, 0x7250), __funnelshift_l(a, b, t), (unsigned)((int)a / ((int)b >> 20 | 1)), a % (b >> 9 | 1),
      (unsigned)((int)(a << 5) >> 20), (unsigned)__dp4a((int)a, (int)b, 7), __dp4a(a, b, 7u)};
  for (int i = 0; i < 12; i++) z[i * blockDim.x + t] = results[i];
}

KERNEL wide_integers(const long long *x, const long long *y, long long *z) {
  int t = threadIdx.x, n = blockDim.x;
  unsigned __int128 sum = (unsigned __int128)(unsigned long long)x[t] * (unsigned long long)y[t] + ~0ull;
  z[t] = __mul64hi(x[t], y[t]);
  z[n + t] = sum >> 64;
  z[2 * n + t] = x[t] / (y[t] >> 40 | 1);
}

KERNEL roundings(const float *x, const float *y, float *z) {
  int t = threadIdx.x;
  float a = x[t], b = y[t];
  __half2 pair = __floats2half2_rn(a, b);
  __half2 product = __hmul2(pair, __lowhigh2highlow(pair) + __float2half2_rn(1));
  float results[] = {
      __fadd_rd(a, b), __fmul_ru(a, b), __fmaf_rz(a, b, a), __half2float(__float2half_rz(a)),
      __low2float(product), __high2float(product), __high2float(__floats2bfloat162_rn(a, b)),
      (float)__float2int_rd(a * 1e8f), rintf(a), fminf(a, b), __saturatef(a)};
  for (int i = 0; i < 11; i++) z[i * blockDim.x + t] = results[i];
}

template <class T> __device__ void functions(const T *x, T *y) {
  int t = threadIdx.x;
  T a = x[t];
  T results[] = {sin(a), tan(a), exp(a / (1 + fabs(a))), log(fabs(a)), pow(fabs(a), T(0.7)), atan(a), fmod(a, T(3))};
  for (int i = 0; i < 7; i++) y[i * blockDim.x + t] = results[i];
}
KERNEL functions_float32(const float *x, float *y) { functions(x, y); }
KERNEL functions_float64(const double *x, double *y) { functions(x, y); }

__device__ __noinline__ void insert(int *sorted, int count, int value) {
  for (; count > 0 && sorted[count - 1] > value; count--) sorted[count] = sorted[count - 1];
  sorted[count] = value;
}

// Loops that end at different times, a call, and a thread's own array behind a generic pointer.
KERNEL insertion_sort(const int *x, int *y) {
  int sorted[9], t = blockIdx.x * blockDim.x + threadIdx.x;
  for (int i = 0; i < 9; i++) insert(sorted, i, x[t * 9 + i]);
  for (int i = 0; i < 9; i++) y[t * 9 + i] = sorted[i];
}

KERNEL histogram(const unsigned char *x, int *counts, int n) {
  __shared__ int own[16];
  if (threadIdx.x < 16) own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) atomicAdd(own + x[i] / 16, 1);
  __syncthreads();
  if (threadIdx.x < 16) atomicAdd(counts + threadIdx.x, own[threadIdx.x]);
}

// Each row of 64 words is reversed, while the next is on its way in copies of 4, 8 and 16 bytes.
KERNEL pipelined_reverse(const int *x, int *y, int rows) {
  __shared__ __align__(16) int stage[2][64];
  int t = threadIdx.x;
  for (int row = 0; row <= rows; row++) {
    if (row < rows) {
      int *to = stage[row % 2];
      const int *from = x + row * 64;
      if (t < 16) __pipeline_memcpy_async(to + t, from + t, 4);
      else if (t < 24) __pipeline_memcpy_async(to + 2 * t - 16, from + 2 * t - 16, 8);
      else if (t < 32) __pipeline_memcpy_async(to + 4 * t - 64, from + 4 * t - 64, 16);
    }
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    if (row > 0) y[(row - 1) * 64 + t] = stage[(row - 1) % 2][63 - t];
    __syncthreads();
  }
}

// One warp fills a buffer that the other empties, through the standard library's barriers.
KERNEL producer_and_consumer(const int *x, int *y, int rows) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> full, empty;
  __shared__ int buffer[32];
  int lane = threadIdx.x % 32;
  if (threadIdx.x == 0) {
    init(&full, 64);
    init(&empty, 64);
  }
  __syncthreads();
  for (int row = 0; row < rows; row++) {
    if (threadIdx.x < 32) {
      buffer[lane] = x[row * 32 + lane];
      (void)full.arrive();
      empty.arrive_and_wait();
    } else {
      full.arrive_and_wait();
      y[row * 32 + lane] = buffer[31 - lane];
      (void)empty.arrive();
    }
  }
}
