// Resize, letterbox or crop, channel order, normalisation and layout, in one pass.
#include "common.cuh"

struct Preprocess {
    Pixels frame;  // with its channels in the model's order, or as RGB for a gray model
    void* tensor;
    int type, channels, channels_last, tensor_height, tensor_width;
    int top, left, height, width;  // where the frame goes; a crop reaches past the tensor
    int paired_rows;  // the frame holds only the rows that are read: two for each row of `height`
    float mean[3], scale[3], pad[3];
};

// Two neighbouring source pixels, and the weight of the second out of 2048.
struct Tap {
    int first, second, weight;
};

// Whole numbers only, so that sampled_rows() in pipeline.py finds the very same rows.
__device__ inline Tap find_tap(int position, int size, int source_size) {
    const int scaled = (2 * position + 1) * source_size - size;
    if (scaled < 0) return Tap{0, 0, 0};
    const int first = scaled / (2 * size);
    const int weight = ((scaled - first * 2 * size) * 2048 + size) / (2 * size);
    return Tap{first, clamped(first + 1, 0, source_size - 1), weight};
}

// Fixed point, rounded where cv2.INTER_LINEAR rounds for uint8.
__device__ inline int sample(const Pixels& frame, int channel, Tap row, Tap column) {
    const uint8* data = frame.data + frame.channel[channel];
    const uint8* upper = data + row.first * frame.row_stride;
    const uint8* lower = data + row.second * frame.row_stride;
    const int64 left = column.first * frame.column_stride;
    const int64 right = column.second * frame.column_stride;
    const int above = (upper[left] * (2048 - column.weight) + upper[right] * column.weight) >> 4;
    const int below = (lower[left] * (2048 - column.weight) + lower[right] * column.weight) >> 4;
    return ((above * (2048 - row.weight) >> 16) + (below * row.weight >> 16) + 2) >> 2;
}

__device__ inline void store(void* tensor, int type, int64 index, float value) {
    if (type == FLOAT32) {
        static_cast<float*>(tensor)[index] = value;
    } else if (type == FLOAT16) {
        static_cast<unsigned short*>(tensor)[index] = float_to_half(value);
    } else {
        static_cast<uint8*>(tensor)[index] = static_cast<uint8>(value);
    }
}

extern "C" __global__ void preprocess(const Preprocess job) {
    const int x = thread_column(), y = thread_row();
    if (x >= job.tensor_width) return;

    float pixel[3] = {job.pad[0], job.pad[1], job.pad[2]};
    const int inner_x = x - job.left, inner_y = y - job.top;
    if (inner_x >= 0 && inner_x < job.width && inner_y >= 0 && inner_y < job.height) {
        const Tap column = find_tap(inner_x, job.width, job.frame.width);
        Tap row = find_tap(inner_y, job.height, job.frame.height);
        if (job.paired_rows) row = Tap{2 * inner_y, 2 * inner_y + 1, row.weight};
        const int first = sample(job.frame, 0, row, column);
        const int second = sample(job.frame, 1, row, column);
        const int third = sample(job.frame, 2, row, column);
        const int gray = (first * 9798 + second * 19235 + third * 3735 + 16384) >> 15;
        pixel[0] = job.channels == 1 ? gray : first;
        pixel[1] = second;
        pixel[2] = third;
    }

    const int64 place = static_cast<int64>(y) * job.tensor_width + x;
    const int64 plane = static_cast<int64>(job.tensor_height) * job.tensor_width;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        if (channel >= job.channels) break;
        const int64 index =
            job.channels_last ? place * job.channels + channel : channel * plane + place;
        store(job.tensor, job.type, index, (pixel[channel] - job.mean[channel]) * job.scale[channel]);
    }
}
