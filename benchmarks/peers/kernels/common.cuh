// Put ahead of each kernel's source by cuda.py, which also defines the upper-case constants.
#include <curand_kernel.h>

// Paths are dealt to threads in turn.
__device__ int first_path() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ int path_stride() { return gridDim.x * blockDim.x; }

struct Normals {
  float z[4];
};

// Philox keyed by position, which spares each path the cost of curand_init.
__device__ Normals four_normals(int path, int group) {
  const uint4 bits = curand_Philox4x32_10(make_uint4(group, path, 0, 0), make_uint2(1, 2));
  const float2 first = _curand_box_muller(bits.x, bits.y), second = _curand_box_muller(bits.z, bits.w);
  return {{first.x, first.y, second.x, second.y}};
}

struct Indicator {
  float value, slope;
};

// The same function as in smoothing.py.
__device__ Indicator smooth_step(float distance) {
  const float u = fminf(fmaxf(distance / WIDTH, -1.f), 1.f), square = u * u;
  return {0.5f + u * (45.f + square * (21.f * square - 50.f)) / 32.f,
          15.f / 32.f * (3.f - 7.f * square) * (1.f - square) / WIDTH};
}

// Every thread of a warp must call this.
__device__ void add_to(double* total, float value) {
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
  if (threadIdx.x % 32 == 0) atomicAdd(total, (double)value);
}
