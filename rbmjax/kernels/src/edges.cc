// The products of kernels/edges.py.
#include <cmath>

#include "kernels.h"
#include "vectors.h"

namespace rbmjax {
namespace {

constexpr int64_t kUnitsAtOnce = 64, kEdgesAtOnce = 2048;

struct StatesByUnit {
  Array values;
};

void find_one_row(const Neighbours& graph, const float* weights, const float* x, float* fields) {
  for (int64_t i = 0, k = 0; i < graph.size; ++i) {
    float sum = 0;
    for (; k < graph.starts[i + 1]; ++k)
      sum = std::fma(weights[graph.edges[k]], x[graph.others[k]], sum);
    fields[i] = sum;
  }
}

}  // namespace

// A vector holds one unit's state in several rows, so an edge costs one load for all of them.
void find_edge_fields(const Neighbours& graph, const float* weights, const Matrix& x, Range rows,
                      float* fields) {
  float* states = reserve(of_this_thread<StatesByUnit>().values, x.columns * kLanes);
  for (int64_t row = rows.begin; row < rows.end; row += kLanes) {
    const int64_t count = std::min(kLanes, rows.end - row);
    if (count == 1)
      return find_one_row(graph, weights, x.data + row * x.columns, fields + row * graph.size);
    transpose(x.data + row * x.columns, x.columns, states, kLanes, x.columns, count);
    for (int64_t first = 0; first < graph.size; first += kUnitsAtOnce) {
      const int64_t units = std::min(kUnitsAtOnce, graph.size - first);
      float sums[kUnitsAtOnce * kLanes];
      for (int64_t i = 0; i < units; ++i) {
        Floats sum(0.f);
        for (int64_t k = graph.starts[first + i]; k < graph.starts[first + i + 1]; ++k) {
          const Floats state = load(states + graph.others[k] * kLanes);
          sum = xsimd::fma(Floats(weights[graph.edges[k]]), state, sum);
        }
        store(sums + i * kLanes, sum);
      }
      transpose(sums, kLanes, fields + row * graph.size + first, graph.size, count, units);
    }
  }
}

void sum_over_edges(const int32_t* pairs, const Matrix& v, const Matrix& h, Range edges,
                    float* sums) {
  std::fill(sums + edges.begin, sums + edges.end, 0.f);
  for (int64_t first = edges.begin; first < edges.end; first += kEdgesAtOnce) {
    const int64_t end = std::min(first + kEdgesAtOnce, edges.end);
    for (int64_t row = 0; row < v.rows; ++row) {
      const float *below = v.data + row * v.columns, *above = h.data + row * h.columns;
      for (int64_t k = first; k < end; ++k)
        sums[k] += below[pairs[2 * k]] * above[pairs[2 * k + 1]];
    }
  }
}

}  // namespace rbmjax
