// Runs every kernel on arrays of exactly their size, and prints a hash of the chains' ends.
#include <algorithm>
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

std::vector<uint32_t> rounded(const Matrix& matrix, int64_t num_planes) {
  std::vector<uint32_t> words(num_planes * plane_size(matrix.rows, matrix.columns));
  for (int64_t i = 0; i < count_rounded_tiles(matrix.columns); ++i) {
    round_tile(matrix, i, num_planes, words.data());
  }
  return words;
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
  multiply(x, w, {0, rows}, {0, columns}, product.data());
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
  const bool has_bins = variant & 8;
  const Part wide{has_bins ? Kind::kPiecewise : Kind::kCategorical, sites, 5};
  const Part lone{Kind::kBernoulli, 1, 1};
  const std::vector parts = variant & 4 ? std::vector{lone, wide} : std::vector{wide, lone};
  const int64_t width = 5 * sites + 1, num_sweeps = 3, padding = 32;
  const int64_t below = width + has_bins * 11 * sites + padding, above = height + padding;

  Numbers ws = random_floats(width * height);
  if (variant == 3 || variant == 6)
    ws.back() = -1 << 14;  // so that two units always need their true fields
  const Numbers ts = {0.25, 0.5, 0.75, 1};
  const auto up = rounded({ws.data(), width, height, false}, 1 + is_annealed);
  const auto down = rounded({ws.data(), height, width, true}, 1 + has_bins);
  const Numbers a = random_floats(below << is_annealed), b = random_floats(above << is_annealed);
  std::vector<uint32_t> keys(num_sweeps * 3 * 2);
  for (uint32_t& word : keys) word = generator();

  std::vector<Numbers> arrays;
  std::vector<Chain> chains;
  const auto kept = [&](Numbers x) { return arrays.emplace_back(std::move(x)).data(); };
  for (int64_t i = 0; i < count; ++i) {
    Numbers start = random_floats(width, 30);
    if (variant % 5) std::ranges::replace_if(start, [](float x) { return x != 0; }, 1.f);
    chains.push_back({i, keys.data(), ts.data(), a.data(), b.data(), kept(start),
                      has_clamp ? kept(random_floats(width, 30)) : nullptr,
                      has_field ? kept(random_floats(height)) : nullptr, kept(Numbers(width)),
                      kept(Numbers(1))});
  }
  run_chains({{parts, width, below, {down.data(), height, width, 1 + has_bins}},
              {{{Kind::kBernoulli, height, 1}},
               height,
               above,
               {up.data(), width, height, 1 + is_annealed}},
              ws.data(),
              num_sweeps,
              is_annealed},
             chains);
  for (const Chain& chain : chains) {
    for (int64_t i = 0; i < width; ++i) hash = hash * 31 + (chain.end[i] > 0) + (chain.end[i] >= 1);
    std::printf("%.9g\n", *chain.log_weight);
  }
}

void run_the_rest(int64_t rows, int64_t columns) {
  const uint32_t key[] = {1, 2};
  Numbers weights = random_floats(rows * columns), mu = weights, nu(mu.size()), draws(mu.size());
  for (bool is_for_coins : {false, true}) {
    draw(key, is_for_coins, {columns, rows * columns}, draws.data());
    for (float x : draws) hash = hash * 31 + std::lround(x * 0x1p24f);
  }
  const Numbers numbers = {.1, .1, .1, .1, 1, 1, 1, 0.3f}, m = random_floats(rows),
                l = random_floats(columns);
  Numbers down(rows), up(columns);
  take_adam_step({columns, numbers.data(), draws.data(), m.data(), l.data(), weights.data(),
                  mu.data(), nu.data(), down.data()},
                 {0, rows}, up.data());
  std::printf("%.9g %.9g %.9g\n", down.back(), up.back(),
              sum_softplus(weights.data(), weights.size()));
}

// Each hidden unit has from 0 to 3 edges.
void check_edges(int64_t rows, int64_t below, int64_t above) {
  std::vector<int32_t> starts = {0}, edges, others, pairs;
  for (int32_t j = 0; j < above; ++j, starts.push_back(edges.size())) {
    for (int k = 0; k < (j + 1) % 4; ++k) {
      edges.push_back(edges.size()), others.push_back(generator() % below);
      pairs.insert(pairs.end(), {others.back(), j});
    }
  }
  const int64_t count = edges.size();
  const Numbers v = random_floats(rows * below), weights = random_floats(count);
  Numbers h(rows * above), sums(count);
  const Matrix states{v.data(), rows, below, false};
  find_edge_fields({above, starts.data(), edges.data(), others.data()}, weights.data(), states,
                   {0, rows}, h.data());
  sum_over_edges(pairs.data(), states, {h.data(), rows, above, false}, {0, count}, sums.data());
  for (float x : sums) hash = hash * 31 + std::lround(x * 0x1p18f);
}

int main() {
  const int64_t sizes[] = {1, 7, 16, 33, 64, 129, 191};
  int variant = 0;
  for (int64_t rows : {1, 7, 17}) {
    for (int64_t inner : sizes) {
      for (int64_t columns : sizes) {
        // A new thread has new space to work in, and none left over from a larger case.
        std::thread(check_product, rows, inner, columns, ++variant % 8).join();
        std::thread(run_sweeps, rows, inner / 4 + 1, columns, variant % 13).join();
        std::thread(check_edges, rows, inner, columns).join();
        std::thread(run_the_rest, rows + inner, columns).join();
      }
    }
  }
  std::thread(run_sweeps, 3, 300, 1100, 3).join();  // of several blocks
  for (int64_t side : {1, 2, 5}) {
    for (int64_t num_maps : {1, 7, 16, 33}) check_convolution({5, 6, 3, side, side + 1, num_maps});
  }
  std::printf("%llu\n", static_cast<unsigned long long>(hash));
}
