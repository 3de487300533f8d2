// The three products of a convolution. Each pixel meets a run of the maps and a run of the filters
// for each of the filters' rows, and a pixel that is 0 is skipped.
#include <cmath>

#include "kernels.h"
#include "vectors.h"

namespace rbmjax {
namespace {

// Calls visit(place in the maps, place in the filters, length) for these rows of the filters.
template <typename Visit>
XSIMD_INLINE void for_runs(const Convolution& s, int64_t y, int64_t x, int64_t channel, Range rows,
                           Visit visit) {
  const int64_t first = std::max<int64_t>(x - s.filter_width + 1, 0);
  const int64_t length = (std::min(x + 1, s.map_width()) - first) * s.num_maps;
  const int64_t column = first - x + s.filter_width - 1;
  for (int64_t i = std::max(rows.begin, y - s.map_height() + 1); i < std::min(rows.end, y + 1);
       ++i) {
    visit(((y - i) * s.map_width() + first) * s.num_maps,
          ((channel * s.filter_height + i) * s.filter_width + column) * s.num_maps, length);
  }
}

template <typename Visit>
XSIMD_INLINE void for_pixels(const Convolution& s, Visit visit) {
  for (int64_t y = 0, pixel = 0; y < s.height; ++y) {
    for (int64_t x = 0; x < s.width; ++x) {
      for (int64_t channel = 0; channel < s.channels; ++channel) visit(pixel++, y, x, channel);
    }
  }
}

XSIMD_INLINE void add_scaled(float* to, float factor, const float* from, int64_t length) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) {
    store(to + i, xsimd::fma(Floats(factor), load(from + i), load(to + i)));
  }
  for (; i < length; ++i) to[i] = std::fma(factor, from[i], to[i]);
}

}  // namespace

void find_maps(const Convolution& s, const float* image, const float* filters, float* maps) {
  std::fill_n(maps, s.maps_size(), 0.f);
  for_pixels(s, [&](int64_t pixel, int64_t y, int64_t x, int64_t channel) {
    if (image[pixel] == 0) return;
    for_runs(s, y, x, channel, {0, s.filter_height}, [&](int64_t to, int64_t from, int64_t length) {
      add_scaled(maps + to, image[pixel], filters + from, length);
    });
  });
}

void find_image(const Convolution& s, const float* filters, const float* maps, float* image) {
  for_pixels(s, [&](int64_t pixel, int64_t y, int64_t x, int64_t channel) {
    Floats total(0.f);
    float rest = 0;
    for_runs(s, y, x, channel, {0, s.filter_height}, [&](int64_t map, int64_t filter, int64_t n) {
      Floats sum(0.f);  // of its own, so that the runs' sums need not wait for each other
      float tail = 0;
      int64_t i = 0;
      for (; i + kLanes <= n; i += kLanes) {
        sum = xsimd::fma(load(maps + map + i), load(filters + filter + i), sum);
      }
      for (; i < n; ++i) tail = std::fma(maps[map + i], filters[filter + i], tail);
      total += sum, rest += tail;
    });
    image[pixel] = xsimd::reduce_add(total) + rest;
  });
}

void find_filter_row(const Convolution& s, const float* images, const float* maps, int64_t count,
                     int64_t row, float* filters) {
  const int64_t row_size = s.filter_width * s.num_maps;
  for (int64_t channel = 0; channel < s.channels; ++channel) {
    std::fill_n(filters + (channel * s.filter_height + row) * row_size, row_size, 0.f);
  }
  for (; count--; images += s.image_size(), maps += s.maps_size()) {
    for_pixels(s, [&](int64_t pixel, int64_t y, int64_t x, int64_t channel) {
      if (images[pixel] == 0) return;
      for_runs(s, y, x, channel, {row, row + 1}, [&](int64_t from, int64_t to, int64_t length) {
        add_scaled(filters + to, images[pixel], maps + from, length);
      });
    });
  }
}

}  // namespace rbmjax
