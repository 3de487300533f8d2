// Runs every kernel on arrays of exactly their size, and prints a hash of the chains' ends.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <thread>

#include "kernels.h"

using namespace rbmjax;
using Numbers = std::vector<float>;

std::mt19937 generator;
uint64_t hash = 0;

// Multiples of 1/64, whose sums are exact in any order.
Numbers random_floats(int64_t count, unsigned percent_nonzero = 100) {
  Numbers values(count);
  for (float& x : values) {
    if (generator() % 100 < percent_nonzero) x = (static_cast<int>(generator() % 65) - 32) / 64.f;
  }
  return values;
}

Numbers tiles_of(const Matrix& matrix) {
  Numbers tiles(tiled_size(matrix.rows, matrix.columns));
  for (int64_t i = 0; i < count_tiles(matrix.columns); ++i) write_tile(matrix, i, tiles.data());
  return tiles;
}

float cell(const Matrix& m, int64_t i, int64_t j) {
  return m.data[m.is_transposed ? j * m.rows + i : i * m.columns + j];
}

void check_product(int64_t rows, int64_t inner, int64_t columns, int variant) {
  const Numbers xs = random_floats(rows * inner, variant & 1 ? 10 : 90);
  const Numbers ws = random_floats(inner * columns);
  const Matrix x{xs.data(), rows, inner, (variant & 2) > 0};
  const Matrix w{ws.data(), inner, columns, (variant & 4) > 0};
  Numbers product(rows * columns);
  multiply(x, {tiles_of(w).data(), inner, columns}, {0, rows}, product.data());
  for (int64_t i = 0; i < rows * columns; ++i) {
    float sum = 0;
    for (int64_t k = 0; k < inner; ++k) sum += cell(x, i / columns, k) * cell(w, k, i % columns);
    if (sum != product[i]) std::abort();
  }
}

// Each of the three products is a gradient of one sum, which it gives back with the third array.
void check_convolution(const Convolution& s) {
  const Numbers image = random_floats(s.image_size(), 50), maps = random_floats(s.maps_size());
  const Numbers filters = random_floats(s.channels * s.filter_height * s.filter_width * s.num_maps);
  Numbers of_image(image.size()), of_maps(maps.size()), of_filters(filters.size());
  find_image(s, filters.data(), maps.data(), of_image.data());
  find_maps(s, image.data(), filters.data(), of_maps.data());
  for (int64_t row = 0; row < s.filter_height; ++row) {
    find_filter_row(s, image.data(), maps.data(), 1, row, of_filters.data());
  }
  auto dot = [](const Numbers& x, const Numbers& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  const double sum = dot(image, of_image);
  if (sum != dot(maps, of_maps) || sum != dot(filters, of_filters)) std::abort();
}

void run_sweeps(int64_t count, int64_t sites, int64_t height, int variant) {
  const bool is_annealed = variant & 1, has_clamp = variant & 2, has_field = variant == 4;
  const int64_t width = 5 * sites + 1, num_sweeps = 3;
  const Numbers ws = random_floats(width * height), ts = {0.25, 0.5, 0.75, 1};
  const Numbers up = tiles_of({ws.data(), width, height, false});
  const Numbers down = tiles_of({ws.data(), height, width, true});
  const Numbers a = random_floats(width << is_annealed), b = random_floats(height << is_annealed);
  const Numbers start = random_floats(count * width, 30), clamp = random_floats(count * width, 30);
  const Numbers field = random_floats(count * height);
  std::vector<uint32_t> keys(num_sweeps * 3 * 2);
  for (uint32_t& word : keys) word = generator();
  Numbers end(count * width), log_weights(count);

  const Part categorical{Kind::kCategorical, sites, 5}, spin{Kind::kSpin, 1, 1};
  const std::vector parts =
      variant & 4 ? std::vector{spin, categorical} : std::vector{categorical, spin};
  run_chains({{parts, width, a.data(), {up.data(), width, height}},
              {{{Kind::kBernoulli, height, 1}}, height, b.data(), {down.data(), height, width}},
              num_sweeps,
              keys.data(),
              is_annealed,
              ts.data(),
              start.data(),
              has_clamp ? clamp.data() : nullptr,
              has_field ? field.data() : nullptr,
              end.data(),
              log_weights.data()},
             {0, count});
  for (float x : end) hash = hash * 31 + std::lround(64 * x);
  for (float x : log_weights) std::printf("%.9g\n", x);
}

int main() {
  const int64_t sizes[] = {1, 7, 16, 33, 64, 129, 191};
  int variant = 0;
  for (int64_t rows : {1, 7, 17}) {
    for (int64_t inner : sizes) {
      for (int64_t columns : sizes) {
        // A new thread has new space to work in, and none left over from a larger case.
        std::thread(check_product, rows, inner, columns, ++variant % 8).join();
        std::thread(run_sweeps, rows, inner / 4 + 1, columns, variant % 8).join();
      }
    }
  }
  for (int64_t side : {1, 2, 5}) {
    for (int64_t num_maps : {1, 7, 16, 33}) check_convolution({5, 6, 3, side, side + 1, num_maps});
  }
  std::printf("%llu\n", static_cast<unsigned long long>(hash));
}
