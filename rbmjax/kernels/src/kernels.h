// What each instruction set's build offers. Every function works on one thread.
#pragma once

#include <cstdint>
#include <vector>

namespace rbmjax {

// A matrix of any strides, of which one is 1.
struct Matrix {
  const float* data;
  int64_t rows, columns;
  bool is_transposed;  // stored column by column
};

// A matrix laid out for products; see tiles.h.
struct Tiles {
  const float* data;
  int64_t rows, columns;
};

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// Units of one type that share a key. The order of `Kind` is that of kernels/sweeps.py.
enum class Kind : int64_t { kBernoulli, kSpin, kCategorical };
struct Part {
  Kind kind;
  int64_t sites, categories;  // one column a site, unless categorical
};

struct Layer {
  std::vector<Part> parts;
  int64_t size;
  const float* bias;  // under annealing, that at t = 0 and then that at t = 1
  Tiles to_other;     // a row of weights for each of these units
};

struct Chains {
  Layer visible, hidden;
  int64_t num_sweeps;
  const uint32_t* keys;  // (sweeps, hidden parts + visible parts, 2)
  bool is_annealed;
  const float* ts;     // the factor on the weights: one, or under annealing num_sweeps + 1
  const float* start;  // (chains, visible)
  const float* clamp;  // (chains, visible), or null
  const float* field;  // (chains, hidden) for the first sweep, with its factor, or null
  float* end;          // (chains, visible)
  float* log_weights;  // (chains,)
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

int64_t count_tiles(int64_t columns);
int64_t tiled_size(int64_t rows, int64_t columns);
void write_tile(const Matrix& matrix, int64_t tile, float* tiles);

void multiply(const Matrix& x, const Tiles& weights, Range rows, float* product);
void run_chains(const Chains& chains, Range rows);

void find_maps(const Convolution& shape, const float* image, const float* filters, float* maps);
void find_image(const Convolution& shape, const float* filters, const float* maps, float* image);
void find_filter_row(const Convolution& shape, const float* images, const float* maps,
                     int64_t count, int64_t row, float* filters);

}  // namespace rbmjax
