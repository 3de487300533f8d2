#include "rounding.h"

#include "tiles.h"

namespace rbmjax {
namespace {

constexpr float kMostSteps = kZero - 2;

// Uniform on [0, 1), by the finaliser of Appleby's MurmurHash3.
float dither_of(uint32_t row) {
  uint32_t x = (row + 1) * 0x9E3779B9;
  x = (x ^ x >> 16) * 0x85EBCA6B;
  x = (x ^ x >> 13) * 0xC2B2AE35;
  return static_cast<float>((x ^ x >> 16) >> 8) * 0x1p-24f;
}

// `cells` has the tile's floats, row by row. It is left with what the rounding has missed.
template <int kStrips>
void round_plane(float* cells, int64_t rows, bool keeps_the_rest, uint32_t* tile, float* steps) {
  constexpr int kVectors = 2 * kStrips;
  // As words, magnitudes keep their order and NaN is the largest, so the step shows it.
  Words largest[kVectors];
  unrolled<kVectors>([&](int j) { largest[j] = xsimd::bitwise_cast<uint32_t>(Floats(1e-20f)); });
  for (int64_t row = 0; row < rows; ++row) {
    unrolled<kVectors>([&](int j) {
      const Floats x = xsimd::abs(load(cells + (row * kVectors + j) * kLanes));
      largest[j] = xsimd::max(largest[j], xsimd::bitwise_cast<uint32_t>(x));
    });
  }
  Floats scales[kVectors];
  unrolled<kVectors>([&](int j) {
    const Floats step = xsimd::bitwise_cast<float>(largest[j]) / kMostSteps;
    store(steps + j * kLanes, step), scales[j] = 1 / step;
  });

  for (int64_t row = 0; row < rows; ++row, cells += kVectors * kLanes, tile += kStrips * kLanes) {
    const Floats offset(kZero + dither_of(row));
    const auto rounded = [&](int j) {
      const Floats x = load(cells + j * kLanes);
      const Words whole = to_words(xsimd::fma(x, scales[j], offset));
      if (keeps_the_rest) {
        const Floats step = load(steps + j * kLanes);
        store(cells + j * kLanes, xsimd::fnma(to_floats(whole - kZero), step, x));
      }
      return whole;
    };
    unrolled<kStrips>(
        [&](int j) { store(tile + j * kLanes, rounded(2 * j) | rounded(2 * j + 1) << 16); });
  }
  std::fill_n(tile, kStrips * kLanes, kZero | kZero << 16);
}

}  // namespace

int64_t count_rounded_tiles(int64_t columns) { return divide_up(columns, kRoundedTile); }

int64_t plane_size(int64_t rows, int64_t columns) {
  return round_up(place_of(rows, padded(columns)) + padded(columns), 16);  // whole cache lines
}

void round_tile(const Matrix& matrix, int64_t tile, int64_t num_planes, uint32_t* rounded) {
  const int64_t rows = matrix.rows, first = tile * kRoundedTile;
  const int64_t strips = count_strips(matrix.columns, first), width = strips * kStrip;
  float* cells = reserve(of_this_thread<Array>(), rows * width);
  copy_tile(matrix, {0, rows}, {first, std::min(first + width, matrix.columns)}, width, cells);
  for (int64_t plane = 0; plane < num_planes; ++plane) {
    float* steps = reinterpret_cast<float*>(rounded + place_of(rows, padded(matrix.columns)));
    with_constant<kStripsInATile>(strips, [&]<int kStrips>() {
      round_plane<kStrips>(cells, rows, plane + 1 < num_planes, rounded + place_of(rows, first),
                           steps + first);
    });
    rounded += plane_size(rows, matrix.columns);
  }
}

}  // namespace rbmjax
