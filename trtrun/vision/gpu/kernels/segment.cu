// From a segmentation output to class ids at the frame's size, and from those to an overlay.
#include "common.cuh"

// One image of the output. It holds a score for each class, or one channel that is either the
// class id or, against `threshold`, the score of class 1.
struct Scores {
    const void* tensor;
    int64 cell_stride, channel_stride;
    int type, channels, height, width;
    int holds_ids, class_count, ignored;
    float threshold;
};

__device__ inline float score_at(const Scores& scores, int cell, int channel) {
    return load(scores.tensor, scores.type,
                cell * scores.cell_stride + channel * scores.channel_stride);
}

// Ids take one byte up to 256 classes, else two.
__device__ inline int read_id(const void* ids, int class_count, int index) {
    if (class_count <= 256) return static_cast<const uint8*>(ids)[index];
    return static_cast<const unsigned short*>(ids)[index];
}

__device__ inline void write_id(void* ids, int class_count, int index, int id) {
    if (class_count <= 256) {
        static_cast<uint8*>(ids)[index] = id;
    } else {
        static_cast<unsigned short*>(ids)[index] = id;
    }
}

struct ClassifyCells {
    Scores scores;
    void* grid;
    int* faults;
};

extern "C" __global__ void classify_cells(const ClassifyCells job) {
    const Scores& scores = job.scores;
    if (thread_column() >= scores.width) return;
    const int cell = thread_row() * scores.width + thread_column();

    int winner = -1, faults = 0;
    float best = 0.0f;
    for (int channel = 0; channel < scores.channels; ++channel) {
        const float score = score_at(scores, cell, channel);
        if (is_broken(score)) faults = NOT_FINITE;
        if (channel != scores.ignored && (winner < 0 || score > best)) {
            winner = channel;
            best = score;
        }
    }
    if (scores.holds_ids) {
        const bool is_id = best >= 0.0f && best < scores.class_count && best == floorf(best);
        winner = is_id ? static_cast<int>(best) : 0;
        if (!is_id) faults |= BAD_CLASS_ID;
    } else if (scores.channels == 1) {
        winner = best > scores.threshold;
    }
    write_id(job.grid, scores.class_count, cell, winner);
    if (faults) atomicOr(job.faults, faults);
}

struct ClassifyPixels {
    Scores scores;
    const void* grid;
    void* classes;
    int width;
    float row_scale, row_offset, column_scale, column_offset;  // from pixels to cells
};

// Two neighbouring cells, and the weight of the second.
struct Between {
    int first, second;
    float weight;
};

// Unfused, so that a pixel on the border of two cells falls where NumPy puts it.
__device__ inline Between find_cells(int pixel, float scale, float offset, int cells) {
    const float unbounded = __fadd_rn(__fmul_rn(pixel + 0.5f, scale), offset);
    const float position = fminf(fmaxf(unbounded, 0.0f), cells - 1.0f);
    const int first = static_cast<int>(position);
    return Between{first, clamped(first + 1, 0, cells - 1), position - first};
}

__device__ inline float mix(float first, float second, float weight) {
    return first * (1.0f - weight) + second * weight;
}

// Finite, because a weight of 0 would turn minus infinity into NaN.
__device__ inline float finite_score(const Scores& scores, int cell, int channel) {
    return fmaxf(score_at(scores, cell, channel), -1e30f);
}

__device__ inline int interpolated_class(const Scores& scores, Between row, Between column) {
    const int upper = row.first * scores.width, lower = row.second * scores.width;
    int winner = -1;
    float best = 0.0f;
    for (int channel = 0; channel < scores.channels; ++channel) {
        const float above = mix(finite_score(scores, upper + column.first, channel),
                                finite_score(scores, upper + column.second, channel), column.weight);
        const float below = mix(finite_score(scores, lower + column.first, channel),
                                finite_score(scores, lower + column.second, channel), column.weight);
        const float score = mix(above, below, row.weight);
        if (channel != scores.ignored && (winner < 0 || score > best)) {
            winner = channel;
            best = score;
        }
    }
    return scores.channels == 1 ? best > scores.threshold : winner;
}

extern "C" __global__ void classify_pixels(const ClassifyPixels job) {
    const Scores& scores = job.scores;
    const int x = thread_column(), y = thread_row(), count = scores.class_count;
    if (x >= job.width) return;
    const Between row = find_cells(y, job.row_scale, job.row_offset, scores.height);
    const Between column = find_cells(x, job.column_scale, job.column_offset, scores.width);
    const int upper = row.first * scores.width, lower = row.second * scores.width;

    int id;
    if (scores.holds_ids) {
        const int nearest = column.weight < 0.5f ? column.first : column.second;
        id = read_id(job.grid, count, (row.weight < 0.5f ? upper : lower) + nearest);
    } else {
        // A class that wins all four cells wins between them too, which spares most pixels the loop.
        id = read_id(job.grid, count, upper + column.first);
        if (id != read_id(job.grid, count, upper + column.second) ||
            id != read_id(job.grid, count, lower + column.first) ||
            id != read_id(job.grid, count, lower + column.second)) {
            id = interpolated_class(scores, row, column);
        }
    }
    write_id(job.classes, count, y * job.width + x, id);
}

struct Overlay {
    Pixels frame;  // with its channels as RGB
    const void* classes;
    const uint8* palette;  // RGBA for each class
    uint8* picture;
    int class_count;
};

extern "C" __global__ void overlay(const Overlay job) {
    const int x = thread_column(), y = thread_row();
    if (x >= job.frame.width) return;
    const int index = y * job.frame.width + x;
    const uint8* color = job.palette + 4 * read_id(job.classes, job.class_count, index);
    const uint8* pixel = job.frame.data + y * job.frame.row_stride + x * job.frame.column_stride;
    const int alpha = color[3];
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        const int blend = color[channel] * alpha + pixel[job.frame.channel[channel]] * (255 - alpha);
        job.picture[3LL * index + channel] = (blend + 127) / 255;
    }
}
