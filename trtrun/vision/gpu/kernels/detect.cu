// Scores every candidate box of a detector, and gathers those that reach the threshold.
#include "common.cuh"

// As in candidates.py.
enum Scoring { PRODUCT, GEOMETRIC_MEAN, LOGITS };

// `count` neighbouring values of each candidate. `data` points at the first candidate's first.
struct Columns {
    const void* data;
    int64 anchor_stride, cell_stride, column_stride;
    int type, count;
};

struct Tally {
    int count, faults;
};

struct Candidate {
    float index, class_id, score, box[4];
};

struct FindCandidates {
    Columns box, objectness, classes;
    Tally* tally;
    Candidate* found;  // with room for all of them
    int cells, first_index, scoring;
    float threshold;
};

__device__ inline float value_at(const Columns& columns, int column, bool& broken) {
    const int64 index = thread_row() * columns.anchor_stride +
                        thread_column() * columns.cell_stride + column * columns.column_stride;
    const float value = load(columns.data, columns.type, index);
    broken |= is_broken(value);
    return value;
}

extern "C" __global__ void find_candidates(const FindCandidates job) {
    if (thread_column() >= job.cells) return;
    bool broken = false;

    int class_id = 0;
    float best = 1.0f;
    for (int column = 0; column < job.classes.count; ++column) {
        const float value = value_at(job.classes, column, broken);
        if (column == 0 || value > best) {
            class_id = column;
            best = value;
        }
    }
    const float objectness = job.objectness.count ? value_at(job.objectness, 0, broken) : 1.0f;

    float score = objectness * best;
    if (job.scoring == GEOMETRIC_MEAN) {
        score = sqrtf(fmaxf(score, 0.0f));
    } else if (job.scoring == LOGITS) {
        float total = job.classes.count ? 0.0f : 1.0f;
        for (int column = 0; column < job.classes.count; ++column) {
            total += expf(value_at(job.classes, column, broken) - best);
        }
        score = 1.0f / (1.0f + expf(-objectness)) / total;
    }

    Candidate candidate;
    candidate.index = job.first_index + thread_row() * job.cells + thread_column();
    candidate.class_id = class_id;
    candidate.score = score;
#pragma unroll
    for (int column = 0; column < 4; ++column) {
        candidate.box[column] = value_at(job.box, column, broken);
    }

    if (broken) {
        atomicOr(&job.tally->faults, static_cast<int>(NOT_FINITE));
    } else if (score >= job.threshold) {
        job.found[atomicAdd(&job.tally->count, 1)] = candidate;
    }
}
