// What the kernels share. C++11 for CUDA 10.2, with no system header: NVRTC finds none.
//
// Each kernel takes one struct, which Python packs field by field, and runs one thread for each
// (column, row) of its work. No thread waits for another.

typedef unsigned char uint8;
typedef long long int64;

// In the order of TENSOR_TYPES in pipeline.py.
enum TensorType { FLOAT32, FLOAT16, UINT8, INT32, INT64, INT8, BOOL };

// Bits of the flag word that the host reads with each result.
enum Fault { NOT_FINITE = 1, BAD_CLASS_ID = 2 };

// A uint8 image with any strides. Strides and channel offsets are in bytes.
struct Pixels {
    const uint8* data;
    int64 row_stride, column_stride;
    int64 channel[3];
    int height, width;
};

__device__ inline int thread_column() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int thread_row() { return blockIdx.y; }

__device__ inline int clamped(int value, int low, int high) {
    return value < low ? low : value > high ? high : value;
}

// Half precision by hand, as cuda_fp16.h is a system header.
__device__ inline float half_to_float(unsigned bits) {
    const unsigned magnitude = bits & 0x7fffu;
    float value;
    if (magnitude >= 0x7c00u) {
        value = __uint_as_float(0x7f800000u | magnitude << 13);
    } else if (magnitude < 0x0400u) {
        value = magnitude / 16777216.0f;
    } else {
        value = __uint_as_float((magnitude << 13) + (112u << 23));
    }
    return bits & 0x8000u ? -value : value;
}

// Rounds to the nearest, ties to even. `value` is not NaN.
__device__ inline unsigned short float_to_half(float value) {
    const unsigned sign = __float_as_uint(value) >> 16 & 0x8000u;
    const float size = fabsf(value);
    if (size >= 65520.0f) return sign | 0x7c00u;
    if (size < 1.0f / 16384.0f) return sign | static_cast<unsigned>(rintf(size * 16777216.0f));
    const unsigned bits = __float_as_uint(size) - (112u << 23);
    return sign | (bits + 0x0fffu + (bits >> 13 & 1u)) >> 13;
}

__device__ inline float load(const void* tensor, int type, int64 index) {
    switch (type) {
        case FLOAT32: return static_cast<const float*>(tensor)[index];
        case FLOAT16: return half_to_float(static_cast<const unsigned short*>(tensor)[index]);
        case INT32: return static_cast<const int*>(tensor)[index];
        case INT64: return static_cast<const int64*>(tensor)[index];
        case INT8: return static_cast<const signed char*>(tensor)[index];
        default: return static_cast<const uint8*>(tensor)[index];
    }
}

// NaN or plus infinity. Minus infinity is a fair logit.
__device__ inline bool is_broken(float value) { return !(value <= 3.402823466e38f); }
