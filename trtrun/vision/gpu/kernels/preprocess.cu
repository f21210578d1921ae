// Colour conversion, resize, letterbox or crop, normalisation and layout, in one pass.
#include "common.cuh"

// What a YUV frame has beside its luma. Two pixels across share a sample. Strides are in bytes.
struct Chroma {
    const uint8 *u, *v;  // null for a frame that is not YUV
    int64 row_stride, column_stride;
    float matrix[3][4];  // from (Y, U, V, 1) to the three channels
    int black;           // the least luma
    int halved_rows;     // two rows share a sample too; else it lies in the luma's own row
};

// A frame, and where it goes in one image of the tensor. A centre crop reaches past the edges.
struct Source {
    Pixels frame;  // with its channels in the model's order, or as RGB for a gray model
    Chroma chroma;
    int top, left, height, width;
    int paired_rows;  // the frame holds only the rows that are read: two for each row of `height`
};

struct Tensor {
    void* data;
    int type, channels, channels_last, height, width;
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
__device__ inline int blend(int upper_left, int upper_right, int lower_left, int lower_right,
                            Tap row, Tap column) {
    const int above = (upper_left * (2048 - column.weight) + upper_right * column.weight) >> 4;
    const int below = (lower_left * (2048 - column.weight) + lower_right * column.weight) >> 4;
    return ((above * (2048 - row.weight) >> 16) + (below * row.weight >> 16) + 2) >> 2;
}

__device__ inline int sample(const Pixels& frame, int channel, Tap row, Tap column) {
    const uint8* data = frame.data + frame.channel[channel];
    const uint8* upper = data + row.first * frame.row_stride;
    const uint8* lower = data + row.second * frame.row_stride;
    const int64 left = column.first * frame.column_stride;
    const int64 right = column.second * frame.column_stride;
    return blend(upper[left], upper[right], lower[left], lower[right], row, column);
}

struct Color {
    int first, second, third;
};

__device__ inline int mix(const float* weights, float y, float u, float v) {
    const float value = weights[0] * y + weights[1] * u + weights[2] * v + weights[3];
    return clamped(static_cast<int>(rintf(value)), 0, 255);
}

// The pixel at `row` of a YUV frame, whose luma is kept in `stored_row`.
__device__ inline Color convert(const Pixels& luma, const Chroma& chroma, int row, int stored_row,
                                int column) {
    const int64 at = (chroma.halved_rows ? row / 2 : stored_row) * chroma.row_stride +
        column / 2 * chroma.column_stride;
    const int stored = luma.data[stored_row * luma.row_stride + column * luma.column_stride];
    const float y = clamped(stored, chroma.black, 255), u = chroma.u[at], v = chroma.v[at];
    return Color{mix(chroma.matrix[0], y, u, v), mix(chroma.matrix[1], y, u, v),
                 mix(chroma.matrix[2], y, u, v)};
}

// YUV is converted before it is resized, so that the result is that of the RGB picture.
__device__ inline Color sample_color(const Source& source, Tap row, Tap stored, Tap column) {
    const Pixels& frame = source.frame;
    if (!source.chroma.u) {
        return Color{sample(frame, 0, stored, column), sample(frame, 1, stored, column),
                     sample(frame, 2, stored, column)};
    }
    const Color a = convert(frame, source.chroma, row.first, stored.first, column.first);
    const Color b = convert(frame, source.chroma, row.first, stored.first, column.second);
    const Color c = convert(frame, source.chroma, row.second, stored.second, column.first);
    const Color d = convert(frame, source.chroma, row.second, stored.second, column.second);
    return Color{blend(a.first, b.first, c.first, d.first, row, column),
                 blend(a.second, b.second, c.second, d.second, row, column),
                 blend(a.third, b.third, c.third, d.third, row, column)};
}

__device__ inline void store(void* tensor, int type, int64 index, float value) {
    if (type == FLOAT32) {
        static_cast<float*>(tensor)[index] = value;
    } else if (type == FLOAT16) {
        static_cast<unsigned short*>(tensor)[index] = float_to_half(value);
    } else if (type == INT32) {  // a uint8 input, before TensorRT 8.5
        static_cast<int*>(tensor)[index] = static_cast<int>(value);
    } else {
        static_cast<uint8*>(tensor)[index] = static_cast<uint8>(value);
    }
}

__device__ inline void write_pixel(const Source& source, const Tensor& tensor, int image, int x,
                                   int y) {
    float pixel[3] = {tensor.pad[0], tensor.pad[1], tensor.pad[2]};
    const int inner_x = x - source.left, inner_y = y - source.top;
    if (inner_x >= 0 && inner_x < source.width && inner_y >= 0 && inner_y < source.height) {
        const Tap column = find_tap(inner_x, source.width, source.frame.width);
        const Tap row = find_tap(inner_y, source.height, source.frame.height);
        const Tap stored = source.paired_rows ? Tap{2 * inner_y, 2 * inner_y + 1, row.weight} : row;
        const Color color = sample_color(source, row, stored, column);
        const int first = color.first, second = color.second, third = color.third;
        const int gray = (first * 9798 + second * 19235 + third * 3735 + 16384) >> 15;
        pixel[0] = tensor.channels == 1 ? gray : first;
        pixel[1] = second;
        pixel[2] = third;
    }

    const int64 place = static_cast<int64>(y) * tensor.width + x;
    const int64 plane = static_cast<int64>(tensor.height) * tensor.width;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        if (channel >= tensor.channels) break;
        const int64 index = image * plane * tensor.channels +
            (tensor.channels_last ? place * tensor.channels + channel : channel * plane + place);
        const float value = (pixel[channel] - tensor.mean[channel]) * tensor.scale[channel];
        store(tensor.data, tensor.type, index, value);
    }
}

struct Preprocess {
    Source source;
    Tensor tensor;
    int image;
};

extern "C" __global__ void preprocess(const Preprocess job) {
    if (thread_column() >= job.tensor.width) return;
    write_pixel(job.source, job.tensor, job.image, thread_column(), thread_row());
}

struct ConvertYuv {
    Pixels luma;
    Chroma chroma;
    uint8* rgb;
};

// For a frame that crops are cut from, or that a result keeps.
extern "C" __global__ void convert_yuv(const ConvertYuv job) {
    const int x = thread_column(), y = thread_row();
    if (x >= job.luma.width) return;
    const Color color = convert(job.luma, job.chroma, y, y, x);
    uint8* pixel = job.rgb + 3 * (static_cast<int64>(y) * job.luma.width + x);
    pixel[0] = color.first;
    pixel[1] = color.second;
    pixel[2] = color.third;
}

// A part of a frame, and where it goes.
struct Crop {
    int64 offset, row_stride;  // in bytes
    int frame_height, frame_width;
    int top, left, height, width;
};

struct PreprocessCrops {
    Pixels frame;
    const Crop* crops;
    Tensor tensor;
    int count;
};

// The batch's images lie side by side in the grid, which has far more room across than down.
extern "C" __global__ void preprocess_crops(const PreprocessCrops job) {
    const int image = thread_column() / job.tensor.width;
    if (image >= job.count) return;
    const Crop crop = job.crops[image];
    Source source = {job.frame, Chroma{}, crop.top, crop.left, crop.height, crop.width, 0};
    source.frame.data += crop.offset;
    source.frame.row_stride = crop.row_stride;
    source.frame.height = crop.frame_height;
    source.frame.width = crop.frame_width;
    write_pixel(source, job.tensor, image, thread_column() - image * job.tensor.width, thread_row());
}
