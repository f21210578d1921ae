// Lets g++ run a .cu file: one thread after another, with each memory access checked.
//
// The file is compiled with -fsanitize=kernel-address, which calls the __asan_* functions below
// before every load and store, and needs no run-time library.
#include <csetjmp>
#include <cstdint>
#include <cstring>
#include <math.h>

#define __global__
#define __device__
#define UNCHECKED __attribute__((no_sanitize_address))

struct Dim { unsigned x, y, z; };
struct Region { uintptr_t start, end; };

static __thread Dim blockIdx, threadIdx, blockDim;
static __thread struct { const Region* regions; int count; uintptr_t fault; jmp_buf exit; } run;

static inline int atomicAdd(int* at, int value) { return (*at += value) - value; }
static inline int atomicOr(int* at, int value) { int old = *at; *at |= value; return old; }
static inline float __fadd_rn(float a, float b) { return a + b; }
static inline float __fmul_rn(float a, float b) { return a * b; }
static inline float __uint_as_float(unsigned u) { float f; memcpy(&f, &u, 4); return f; }
static inline unsigned __float_as_uint(float f) { unsigned u; memcpy(&u, &f, 4); return u; }

UNCHECKED static inline void check(uintptr_t at, uintptr_t size, uintptr_t alignment) {
    const uintptr_t stack = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    if (at - stack < 65536) return;
    for (int i = 0; i < run.count && at % alignment == 0; ++i) {
        if (at >= run.regions[i].start && at + size <= run.regions[i].end) return;
    }
    const Dim* indices[] = {&blockIdx, &threadIdx, &blockDim};
    for (const Dim* index : indices) {
        if (at - reinterpret_cast<uintptr_t>(index) < sizeof(Dim)) return;
    }
    run.fault = at | 1ULL << 63;
    longjmp(run.exit, 1);
}

#define HOOKS(n) \
    UNCHECKED void __asan_load##n##_noabort(void* at) { check(uintptr_t(at), n, n < 8 ? n : 4); } \
    UNCHECKED void __asan_store##n##_noabort(void* at) { check(uintptr_t(at), n, n < 8 ? n : 4); }

#pragma GCC visibility push(hidden)
extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
UNCHECKED void __asan_loadN_noabort(void* at, long n) { check(uintptr_t(at), n, 1); }
UNCHECKED void __asan_storeN_noabort(void* at, long n) { check(uintptr_t(at), n, 1); }
UNCHECKED void __asan_handle_no_return() {}
}
#pragma GCC visibility pop

template <typename Job> constexpr int job_size(void (*)(Job)) { return sizeof(Job); }

// Returns 0, or the first bad address with its top bit set. Threads run last to first, as a
// kernel may not count on their order.
template <typename Job>
UNCHECKED uintptr_t launch(void (*kernel)(Job), const void* argument, const unsigned* dims,
                           const Region* regions, int count) {
    Job job;
    memcpy(&job, argument, sizeof job);
    run.regions = regions, run.count = count, run.fault = 0;
    blockDim = Dim{dims[2], 1, 1};
    if (setjmp(run.exit)) return run.fault;
    for (unsigned row = dims[1]; row--;) {
        for (unsigned block = dims[0]; block--;) {
            for (unsigned thread = dims[2]; thread--;) {
                blockIdx = Dim{block, row, 0}, threadIdx = Dim{thread, 0, 0};
                kernel(job);
            }
        }
    }
    return 0;
}

#define EXPORT(kernel) \
    extern "C" int size_of_##kernel() { return job_size(kernel); } \
    extern "C" UNCHECKED uintptr_t launch_##kernel(const void* argument, const unsigned* dims, \
                                                   const Region* regions, int count) { \
        return launch(kernel, argument, dims, regions, count); \
    }
