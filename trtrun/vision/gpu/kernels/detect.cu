// Scores every candidate box of a detector, and gathers those that reach the threshold.
#include "common.cuh"

// As in candidates.py.
enum Scoring { PRODUCT, GEOMETRIC_MEAN, LOGITS, SIGMOID, SOFTMAX, STATED };
// Further `Fault`s: what should be a probability, or the logarithm of a size, is none.
enum { ODD_SCORE = 4, ODD_SIZE = 8 };

// `count` neighbouring values of each candidate. `data` points at the first candidate's first.
struct Columns {
    const void* data;
    int64 anchor_stride, cell_stride, column_stride;
    int type, count;
};

struct Tally {
    int count, faults;
};

struct FindCandidates {
    Columns box, objectness, classes, extras;
    Tally* tally;
    float* found;  // rows of index, class id, score, box and extras, with room for all
    const uint8* wanted;  // a flag for each of the first `wanted_count` classes; none keeps all
    int wanted_count, cells, first_index, scoring, each_class;
    float threshold, largest_size;
};

__device__ inline float value_at(const Columns& columns, int column, int& faults) {
    const int64 index = thread_row() * columns.anchor_stride +
                        thread_column() * columns.cell_stride + column * columns.column_stride;
    const float value = load(columns.data, columns.type, index);
    if (is_broken(value)) faults |= NOT_FINITE;
    return value;
}

__device__ inline float probability(float value, int& faults) {
    if (value < -0.01f || value > 1.01f) faults |= ODD_SCORE;
    return value;
}

__device__ inline float sigmoid(float logit) { return 1.0f / (1.0f + expf(-logit)); }

// What is no class id at all passes, so that the host can report it.
__device__ inline bool is_wanted(const FindCandidates& job, float class_id) {
    if (!job.wanted_count || !(class_id >= 0.0f) || class_id != floorf(class_id)) return true;
    return class_id < job.wanted_count && job.wanted[static_cast<int>(class_id)];
}

__device__ inline void offer(const FindCandidates& job, float class_id, float score, int& faults) {
    if (!(score >= job.threshold) || !is_wanted(job, class_id)) return;
    float* row = job.found + (7LL + job.extras.count) * atomicAdd(&job.tally->count, 1);
    row[0] = job.first_index + thread_row() * job.cells + thread_column();
    row[1] = class_id;
    row[2] = score;
    for (int column = 0; column < 4; ++column) row[3 + column] = value_at(job.box, column, faults);
    for (int column = 0; column < job.extras.count; ++column) {
        row[7 + column] = value_at(job.extras, column, faults);
    }
}

__device__ inline void offer_each_class(const FindCandidates& job, int& faults) {
    for (int column = 0; column < job.classes.count; ++column) {
        const float value = value_at(job.classes, column, faults);
        const float score = job.scoring == SIGMOID ? sigmoid(value) : probability(value, faults);
        offer(job, thread_row() * job.classes.count + column, score, faults);
    }
}

__device__ inline void offer_best_class(const FindCandidates& job, int& faults) {
    const bool has_logits = job.scoring == LOGITS || job.scoring == SOFTMAX;
    int class_id = 0;
    float best = 1.0f;
    for (int column = 0; column < job.classes.count; ++column) {
        const float value = value_at(job.classes, column, faults);
        if (!has_logits) probability(value, faults);
        if (column == 0 || value > best) {
            class_id = column;
            best = value;
        }
    }
    const float objectness = job.objectness.count ? value_at(job.objectness, 0, faults) : 1.0f;

    float score;
    if (has_logits) {
        float total = job.classes.count ? 0.0f : 1.0f;
        for (int column = 0; column < job.classes.count; ++column) {
            total += expf(value_at(job.classes, column, faults) - best);
        }
        score = job.scoring == LOGITS ? sigmoid(objectness) / total
                                      : 1.0f / (total + expf(objectness - best));
    } else {
        score = probability(objectness, faults) * best;
        if (job.scoring == GEOMETRIC_MEAN) score = sqrtf(fmaxf(score, 0.0f));
    }
    offer(job, class_id, score, faults);
}

extern "C" __global__ void find_candidates(const FindCandidates job) {
    if (thread_column() >= job.cells) return;
    int faults = 0;
    for (int column = 0; column < 4; ++column) {
        const float value = value_at(job.box, column, faults);
        if (column >= 2 && value > job.largest_size) faults |= ODD_SIZE;
    }

    if (job.scoring == STATED) {
        const float score = value_at(job.objectness, 0, faults);
        probability(fabsf(score), faults);  // some exports pad with -1
        offer(job, value_at(job.classes, 0, faults), score, faults);
    } else if (job.each_class) {
        offer_each_class(job, faults);
    } else {
        offer_best_class(job, faults);
    }
    if (faults) atomicOr(&job.tally->faults, faults);
}
