// What each instruction set's build offers. Every function works on one thread.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rbmjax {

// A matrix of any strides, of which one is 1.
struct Matrix {
  const float* data;
  int64_t rows, columns;
  bool is_transposed;  // stored column by column
};

// A matrix in 16-bit integers; see rounding.h. A second plane holds what the first leaves out.
struct Rounded {
  const uint32_t* data;
  int64_t rows, columns, num_planes;
};

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// Units of one type that share a key. The order of `Kind` is that of kernels/sweeps.py.
enum class Kind : int64_t { kBernoulli, kCategorical, kPooling, kPiecewise };
struct Part {
  Kind kind;
  int64_t sites, columns;  // of one site
  int64_t size() const { return sites * columns; }
};

// Its parameters are the biases, then the log masses of any piecewise parts, then 32 zeros.
struct Layer {
  std::vector<Part> parts;
  int64_t size, num_parameters;
  Rounded from_other;  // a column of weights for each of these units
};

// What the chains of one call share.
struct Sweeps {
  Layer visible, hidden;
  const float* weights;  // (visible, hidden)
  int64_t count;
  bool is_annealed;
};

struct Chain {
  int64_t index;         // among those that share its keys
  const uint32_t* keys;  // (sweeps, hidden parts + visible parts, 2)
  const float* ts;       // the factor on the weights: one, or under annealing one more than sweeps
  const float *visible, *hidden;  // parameters; under annealing, at t = 0 and then at t = 1
  const float* start;
  const float* clamp;  // or null
  const float* field;  // of the hidden units in the first sweep, with its factor; or null
  float *end, *log_weight;
};

// The numbers are the rate, the decay, 1 - b1, 1 - b2, the two bias corrections, eps and the knee.
struct AdamStep {
  int64_t columns;
  const float *numbers, *gradient, *visible_offsets, *hidden_offsets;
  float *weights, *mu, *nu;  // which change in place
  float* down;               // the weights' change times the hidden offsets
};

// An image is (height, width, channels), and its maps (height, width, maps). Filters are
// (channels, height, width, maps), with their columns in reverse.
struct Convolution {
  int64_t height, width, channels, filter_height, filter_width, num_maps;
  int64_t map_height() const { return height - filter_height + 1; }
  int64_t map_width() const { return width - filter_width + 1; }
  int64_t image_size() const { return height * width * channels; }
  int64_t maps_size() const { return map_height() * map_width() * num_maps; }
};

// A layer's edges, unit after unit, as in kernels/edges.py.
struct Neighbours {
  int64_t size;
  const int32_t *starts, *edges, *others;
};

int64_t count_rounded_tiles(int64_t columns);
int64_t plane_size(int64_t rows, int64_t columns);
void round_tile(const Matrix& matrix, int64_t tile, int64_t num_planes, uint32_t* rounded);
void run_chains(const Sweeps& sweeps, std::span<const Chain> chains);

// These rows and columns of the product, which has the width of `weights`.
void multiply(const Matrix& x, const Matrix& weights, Range rows, Range columns, float* product);

// The draws with these flat indices, of `threefry_draws` in _core/random.py.
void draw(const uint32_t* key, bool is_for_coins, Range indices, float* draws);

// A key for each number, as from `jax.random.fold_in`.
void fold_in(const uint32_t* key, const uint32_t* numbers, int64_t count, uint32_t* keys);

float sum_softplus(const float* x, int64_t count);

// `up` gets these rows' part of the visible offsets times the weights' change.
void take_adam_step(const AdamStep& step, Range rows, float* up);

// The fields that these rows of x send to the layer.
void find_edge_fields(const Neighbours& graph, const float* weights, const Matrix& x, Range rows,
                      float* fields);

// For each of these edges, the sum over rows of the product of its two units' states.
void sum_over_edges(const int32_t* pairs, const Matrix& v, const Matrix& h, Range edges,
                    float* sums);

void find_maps(const Convolution& shape, const float* image, const float* filters, float* maps);
void find_image(const Convolution& shape, const float* filters, const float* maps, float* image);
void find_filter_row(const Convolution& shape, const float* images, const float* maps,
                     int64_t count, int64_t row, float* filters);

}  // namespace rbmjax
