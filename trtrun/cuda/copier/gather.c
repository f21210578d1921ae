// Moving one range of a copy's bytes.
#include <string.h>

#include "copier.h"

#define LINE 64

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

#if defined(__x86_64__)
#include <immintrin.h>

// These stores bypass the cache. That spares reading the target first, and a GPU then fetches it
// from memory at twice the speed that it would from a core's cache.
__attribute__((target("avx"))) static void stream_lines(char* target, const char* source, size_t nbytes) {
    for (size_t at = 0; at < nbytes; at += sizeof(__m256i)) {
        _mm256_stream_si256((__m256i*)(target + at), _mm256_loadu_si256((const __m256i*)(source + at)));
    }
}

static void move(char* target, const char* source, size_t nbytes) {
    if (nbytes < 8 * LINE || !__builtin_cpu_supports("avx")) {
        memcpy(target, source, nbytes);
        return;
    }
    const size_t head = -(uintptr_t)target % LINE;
    const size_t tail = head + (nbytes - head) / LINE * LINE;
    memcpy(target, source, head);
    stream_lines(target + head, source + head, tail - head);
    memcpy(target + tail, source + tail, nbytes - tail);
}

static void finish_moves(void) { _mm_sfence(); }  // no atomic or lock is sure to order such stores
#else
#define move memcpy
static void finish_moves(void) {}
#endif

static inline void pick(char* target, const char* source, size_t count, ptrdiff_t stride, size_t run) {
    for (size_t index = 0; index < count; ++index) {
        memcpy(target + index * run, source + (ptrdiff_t)index * stride, run);
    }
}

// With a constant `run`, each memcpy compiles to one load and one store.
static inline void move_runs(char* target, const char* source, size_t count, ptrdiff_t stride, size_t run) {
    switch (run) {
        case 1: pick(target, source, count, stride, 1); return;
        case 2: pick(target, source, count, stride, 2); return;
        case 3: pick(target, source, count, stride, 3); return;
        case 4: pick(target, source, count, stride, 4); return;
        case 8: pick(target, source, count, stride, 8); return;
    }
    for (size_t index = 0; index < count; ++index) {
        move(target + index * run, source + (ptrdiff_t)index * stride, run);
    }
}

static const char* find_run(const Copy* copy, size_t index) {
    const char* address = copy->source;
    for (int axis = copy->axes - 1; axis > 0; --axis) {
        address += (ptrdiff_t)(index % copy->lengths[axis]) * copy->strides[axis];
        index /= copy->lengths[axis];
    }
    return address + (copy->rows ? copy->rows[index] : (ptrdiff_t)index) * copy->strides[0];
}

void gather(const Copy* copy, size_t start, size_t stop) {
    const size_t run = copy->run;
    const int last = copy->axes - 1;
    const size_t evenly_spaced = copy->rows && !last ? 1 : copy->lengths[last];
    while (start < stop) {
        const size_t index = start / run, within = start % run;
        const char* source = find_run(copy, index);
        if (within || stop - start < run) {
            const size_t nbytes = least(run - within, stop - start);
            move(copy->target + start, source + within, nbytes);
            start += nbytes;
        } else {
            const size_t left = (stop - start) / run;
            const size_t count = least(evenly_spaced - index % evenly_spaced, left);
            size_t lines = 1;  // where they are short, as a pixel is, finding each would cost most
            if (count == evenly_spaced && last > (copy->rows ? 1 : 0)) {
                const size_t length = copy->lengths[last - 1];
                lines = least(length - index / count % length, left / count);
            }
            for (; lines--; start += count * run) {
                move_runs(copy->target + start, source, count, copy->strides[last], run);
                if (lines) source += copy->strides[last - 1];
            }
        }
    }
    finish_moves();
}
