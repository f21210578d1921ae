// Instance masks: a weighted sum of coarse planes, upsampled inside each box to one bit a pixel.
#include "common.cuh"

// An object's box in the frame's pixels. Its mask's rows are whole bytes, from byte `start` on.
struct Instance {
    int top, left, height, width, start, first_plane;
};

// From a frame's pixels to the planes' cells, along one axis.
struct Axis {
    int cells, first, last;  // the frame lies in the cells from `first` to `last`
    float scale, offset;
};

struct Masks {
    const void* planes;  // one image's: planes x rows x columns
    const Instance* instances;
    const float* weights;  // instances x `weight_count`
    float* logits;  // instances x rows x columns
    int* faults;
    uint8* bits;
    int type, instance_count, weight_count, byte_count;
    Axis rows, columns;
};

// Two neighbouring cells, and the weight of the second.
struct Span {
    int first, second;
    float weight;
};

// Unfused, so that both kernels and NumPy find the same cells.
__device__ inline Span span_of(const Axis& axis, int pixel) {
    const float unbounded = __fadd_rn(__fmul_rn(pixel + 0.5f, axis.scale), axis.offset);
    const float position = fminf(fmaxf(unbounded, axis.first), axis.last);
    const int first = static_cast<int>(position);
    return Span{first, clamped(first + 1, 0, axis.last), position - first};
}

__device__ inline bool is_read(const Axis& axis, int cell, int first_pixel, int pixels) {
    return pixels > 0 && cell >= span_of(axis, first_pixel).first &&
           cell <= span_of(axis, first_pixel + pixels - 1).second;
}

// A thread for each cell of each instance. Only the cells under its box are computed.
extern "C" __global__ void mix_planes(const Masks job) {
    const int cell = thread_column(), cells = job.rows.cells * job.columns.cells;
    if (cell >= cells) return;
    const Instance box = job.instances[thread_row()];
    if (!is_read(job.rows, cell / job.columns.cells, box.top, box.height) ||
        !is_read(job.columns, cell % job.columns.cells, box.left, box.width)) {
        return;
    }
    const float* weights = job.weights + thread_row() * job.weight_count;
    float logit = 0.0f;
    for (int plane = 0; plane < job.weight_count; ++plane) {
        const int64 index = static_cast<int64>(box.first_plane + plane) * cells + cell;
        logit += weights[plane] * load(job.planes, job.type, index);
    }
    if (is_broken(fabsf(logit))) atomicOr(job.faults, static_cast<int>(NOT_FINITE));
    job.logits[static_cast<int64>(thread_row()) * cells + cell] = logit;
}

__device__ inline float between(const float* row, Span column) {
    return row[column.first] * (1.0f - column.weight) + row[column.second] * column.weight;
}

// A thread for each byte of all the masks, so that a large box keeps no small one's threads idle.
extern "C" __global__ void pack_masks(const Masks job) {
    const int byte = thread_column();
    if (byte >= job.byte_count) return;
    int index = 0;  // the last instance that starts at or before this byte
    for (int stop = job.instance_count; stop - index > 1;) {
        const int middle = (index + stop) / 2;
        (job.instances[middle].start <= byte ? index : stop) = middle;
    }
    const Instance box = job.instances[index];
    const int row_bytes = (box.width + 7) / 8;
    const int y = (byte - box.start) / row_bytes, first_x = (byte - box.start) % row_bytes * 8;

    const Span row = span_of(job.rows, box.top + y);
    const int64 cells = job.rows.cells * job.columns.cells;
    const float* logits = job.logits + index * cells;
    const float* upper = logits + row.first * job.columns.cells;
    const float* lower = logits + row.second * job.columns.cells;
    int bits = 0;
    for (int bit = 0; bit < 8 && first_x + bit < box.width; ++bit) {
        const Span column = span_of(job.columns, box.left + first_x + bit);
        const float logit =
            between(upper, column) * (1.0f - row.weight) + between(lower, column) * row.weight;
        if (logit > 0.0f) bits |= 0x80 >> bit;
    }
    job.bits[byte] = bits;
}
