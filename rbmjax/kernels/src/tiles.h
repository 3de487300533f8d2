// A block of a matrix, copied to where it lies in one piece and its rows are whole vectors.
#pragma once

#include "kernels.h"
#include "vectors.h"

namespace rbmjax {

// Each of the tile's rows has `width` cells, of which those past the columns are 0.
inline void copy_tile(const Matrix& matrix, Range rows, Range columns, int64_t width, float* tile) {
  constexpr int64_t kRowsAhead = 8;  // the processor's own prefetching does not leap so far
  const int64_t used = columns.size();
  if (used < width) std::fill_n(tile, rows.size() * width, 0.f);
  if (matrix.is_transposed) {
    const float* from = matrix.data + columns.begin * matrix.rows + rows.begin;
    return transpose(from, matrix.rows, tile, width, rows.size(), used);
  }
  for (int64_t row = rows.begin; row < rows.end; ++row, tile += width) {
    const float* from = matrix.data + row * matrix.columns + columns.begin;
    const float* later = from + std::min(kRowsAhead, rows.end - 1 - row) * matrix.columns;
    for (int64_t j = 0; j < used; j += kLanes) {
      __builtin_prefetch(later + j);
      store(tile + j, load_up_to(used - j, from + j));
    }
  }
}

}  // namespace rbmjax
