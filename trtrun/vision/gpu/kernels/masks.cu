// Instance masks: a weighted sum of coarse planes, upsampled inside each box to one bit a pixel.
#include "common.cuh"

// An object's box in the frame's pixels. Its mask's rows are whole bytes, from byte `start` on.
struct Instance {
    int top, left, height, width, start, first_plane;
};

// From a frame's pixels to the planes' cells, along one axis.
struct Axis {
    int cells, steps;  // a finer grid has `steps` in each cell
    int first, last;  // the steps that the frame lies in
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

// The three neighbouring cells that a pixel reads, and their weights.
struct Span {
    int cells[3];
    float weights[3];
};

// Where a step of the finer grid lies among the cells. It is exact, as `steps` is 1, 2 or 4.
__device__ inline float place_of(const Axis& axis, float step) {
    return fminf(fmaxf((step + 0.5f) / axis.steps - 0.5f, 0.0f), axis.cells - 1.0f);
}

// Unfused, so that both kernels and NumPy find the same cells.
__device__ inline Span span_of(const Axis& axis, int pixel) {
    const float unbounded = __fadd_rn(__fmul_rn(pixel + 0.5f, axis.scale), axis.offset);
    const float position = fminf(fmaxf(unbounded, axis.first), axis.last);
    const float step = floorf(position), share = position - step;
    const int first = static_cast<int>(place_of(axis, step)), last = axis.cells - 1;
    const float near = place_of(axis, step) - first, far = place_of(axis, step + 1.0f) - first;
    const float before = (1.0f - share) * (1.0f - near) + share * fmaxf(1.0f - far, 0.0f);
    const float after = share * fmaxf(far - 1.0f, 0.0f);
    // On a grid that is no finer, the third has no weight, and NumPy does not read it.
    const int third = first + (axis.steps == 1 ? 1 : 2);
    return Span{{first, clamped(first + 1, 0, last), clamped(third, 0, last)},
                {before, 1.0f - before - after, after}};
}

__device__ inline bool is_read(const Axis& axis, int cell, int first_pixel, int pixels) {
    return pixels > 0 && cell >= span_of(axis, first_pixel).cells[0] &&
           cell <= span_of(axis, first_pixel + pixels - 1).cells[2];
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
    int bits = 0;
    for (int bit = 0; bit < 8 && first_x + bit < box.width; ++bit) {
        const Span column = span_of(job.columns, box.left + first_x + bit);
        float logit = 0.0f;
        for (int down = 0; down < 3; ++down) {
            const float* line = logits + row.cells[down] * job.columns.cells;
            for (int across = 0; across < 3; ++across) {
                logit += line[column.cells[across]] * column.weights[across] * row.weights[down];
            }
        }
        if (logit > 0.0f) bits |= 0x80 >> bit;
    }
    job.bits[byte] = bits;
}
