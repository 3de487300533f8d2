// The kernels as XLA calls them: reading its buffers, and sharing the work among its threads.
#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <new>
#include <tuple>
#include <utility>

#include "kernels.h"
#include "xla/ffi/api/ffi.h"

namespace rbmjax {
namespace {

namespace ffi = xla::ffi;
using Buffer = ffi::AnyBuffer;
using Result = ffi::Result<ffi::AnyBuffer>;
using Numbers = ffi::Span<const int64_t>;

constexpr double kLeastWorkPerThread = 1e6;  // multiply-adds; less is done before a thread wakes
constexpr double kWorkPerDraw = 100, kWorkPerCopy = 10;
// Enough rows to share the fetching of a tile, but not so many that their fields evict it.
constexpr int64_t kMostChainsInAGroup = 64, kMostRowsInAProduct = 512, kMostCells = 1 << 21;
constexpr int64_t kColumnsAtOnce = 128, kDrawsInATask = 1 << 13;
constexpr int64_t kRowsOnEdges = 16;  // which fill the widest vector

int64_t size_of(const Buffer& buffer, int axis_from_end) {
  const auto sizes = buffer.dimensions();
  return sizes[sizes.size() + axis_from_end];
}

// The leading axes that `vmap` has added. An operand that it does not map has a size of 1 there.
class Instances {
 public:
  Instances(const Buffer& result, size_t own_axes)
      : sizes_(result.dimensions().first(result.dimensions().size() - own_axes)) {}

  int64_t count() const {
    int64_t count = 1;
    for (int64_t size : sizes_) count *= size;
    return count;
  }

  // Where an instance's own array starts, or null if that is empty.
  template <typename T = float>
  T* start(const Buffer& buffer, int64_t instance) const {
    if (!buffer.element_count()) return nullptr;
    int64_t index = 0, count = 1;
    for (size_t axis = sizes_.size(); axis--; instance /= sizes_[axis]) {
      const int64_t size = buffer.dimensions()[axis];
      index += instance % size * count, count *= size;
    }
    return static_cast<T*>(buffer.untyped_data()) + index * (buffer.element_count() / count);
  }

  // What `read` makes of each instance. Buffers are views, which end with the handler's call.
  template <typename Read>
  auto map(Read read) const {
    std::vector<decltype(read(0))> all;
    for (int64_t i = 0; i < count(); ++i) all.push_back(read(i));
    return all;
  }

 private:
  Numbers sizes_;
};

int64_t count_threads(ffi::ThreadPool& pool, double work) {
  const double most = std::max<int64_t>(pool.num_threads(), 1);
  return static_cast<int64_t>(std::clamp(work / kLeastWorkPerThread, 1.0, most));
}

// The caller takes tasks too, and never waits: it may itself be one of the pool's threads.
template <typename Task>
ffi::Future run_tasks(ffi::ThreadPool& pool, int64_t num_threads, int64_t count, Task task) {
  struct Shared {
    explicit Shared(Task task) : task(std::move(task)) {}
    Task task;
    std::atomic<int64_t> next = 0;
  };
  ffi::CountDownPromise done(count + 1);
  ffi::Future future(done);
  auto work = [done, count, shared = std::make_shared<Shared>(std::move(task))]() mutable {
    for (int64_t index; (index = shared->next++) < count;) {
      ffi::Error error;
      try {
        shared->task(index);
      } catch (const std::bad_alloc&) {
        error = {ffi::ErrorCode::kResourceExhausted, "rbmjax's kernels ran out of memory."};
      }
      done.CountDown(error);
    }
  };
  for (int64_t i = 1; i < std::min(num_threads, count); ++i) pool.Schedule(decltype(work)(work));
  work();
  done.CountDown();
  return future;
}

Range share_of(int64_t count, int64_t index, int64_t num_shares) {
  return {count * index / num_shares, count * (index + 1) / num_shares};
}

// At least `fewest` shares of each instance, and at most `most`, that the threads can split evenly.
int64_t count_shares(int64_t fewest, int64_t most, int64_t num_instances, int64_t threads) {
  while (num_instances < threads && fewest < most && fewest * num_instances % threads) ++fewest;
  return fewest;
}

int64_t fewest_groups(int64_t num_rows, int64_t cells_per_row, int64_t most_rows) {
  const int64_t rows = std::clamp<int64_t>(kMostCells / cells_per_row, 1, most_rows);
  return (num_rows + rows - 1) / rows;
}

Matrix matrix_of(const Buffer& buffer, const float* data, bool is_transposed) {
  const int64_t rows = size_of(buffer, -2), columns = size_of(buffer, -1);
  return is_transposed ? Matrix{data, columns, rows, true} : Matrix{data, rows, columns, false};
}

// Its results have the shape (planes, words): W for the hidden fields, and W' for the visible ones.
ffi::Future round_weights(ffi::ThreadPool pool, Buffer matrix, Result up, Result down) {
  const Instances instances(*down, 2);
  std::vector<std::tuple<Matrix, int64_t, int64_t, uint32_t*>> tiles;
  for (int64_t i = 0; i < instances.count(); ++i) {
    for (const bool is_down : {true, false}) {
      const Buffer& result = is_down ? *down : *up;
      const Matrix from = matrix_of(matrix, instances.start(matrix, i), is_down);
      const int64_t planes = size_of(result, -2);
      for (int64_t tile = 0; planes && tile < count_rounded_tiles(from.columns); ++tile) {
        tiles.emplace_back(from, tile, planes, instances.start<uint32_t>(result, i));
      }
    }
  }
  const int64_t threads = count_threads(pool, 2 * kWorkPerCopy * matrix.element_count());
  return run_tasks(pool, threads, tiles.size(),
                   [tiles](int64_t index) { std::apply(round_tile, tiles[index]); });
}

// Each group of rows copies the weights, and each group of columns lists the terms of x.
ffi::Future product(ffi::ThreadPool pool, Buffer x, Buffer weights, Result out, bool transposes_x,
                    bool transposes_matrix) {
  const Instances instances(*out, 2);
  auto all = instances.map([&](int64_t i) {
    return std::tuple(matrix_of(x, instances.start(x, i), transposes_x),
                      matrix_of(weights, instances.start(weights, i), transposes_matrix),
                      instances.start(*out, i));
  });
  const int64_t rows = size_of(*out, -2), columns = size_of(*out, -1), count = instances.count();
  const int64_t inner = size_of(x, transposes_x ? -2 : -1);
  const int64_t threads = count_threads(pool, 1.0 * count * rows * inner * columns);
  const int64_t blocks = (columns + kColumnsAtOnce - 1) / kColumnsAtOnce;
  const int64_t fewest = fewest_groups(rows, inner / 4 + 1, kMostRowsInAProduct);
  const int64_t across = count_shares(1, rows < columns ? blocks : 1, count * fewest, threads);
  const int64_t down = count_shares(fewest, rows, count * across, threads);
  return run_tasks(pool, threads, count * down * across, [=](int64_t index) {
    const auto& [left, right, to] = all[index / (down * across)];
    const Range own = share_of(blocks, index % across, across);
    multiply(left, right, share_of(rows, index / across % down, down),
             {own.begin * kColumnsAtOnce, std::min(own.end * kColumnsAtOnce, columns)}, to);
  });
}

ffi::Future draws(ffi::ThreadPool pool, Buffer key, Result out, bool is_for_coins) {
  const Instances instances(*out, 1);
  auto all = instances.map([&](int64_t i) {
    return std::pair(instances.start<uint32_t>(key, i), instances.start(*out, i));
  });
  const int64_t count = size_of(*out, -1), each = (count + kDrawsInATask - 1) / kDrawsInATask;
  const int64_t threads = count_threads(pool, kWorkPerDraw / 4 * out->element_count());
  return run_tasks(pool, threads, instances.count() * each, [=](int64_t index) {
    const auto& [words, to] = all[index / each];
    draw(words, is_for_coins, share_of(count, index % each, each), to);
  });
}

ffi::Future softplus(ffi::ThreadPool pool, Buffer x, Result sums) {
  const int64_t rows = sums->element_count(), width = size_of(x, -1);
  const int64_t threads = count_threads(pool, kWorkPerCopy * x.element_count());
  return run_tasks(
      pool, threads, threads,
      [=, from = x.typed_data<float>(), to = sums->typed_data<float>()](int64_t index) {
        const Range own = share_of(rows, index, threads);
        for (int64_t i = own.begin; i < own.end; ++i) {
          to[i] = sum_softplus(from + i * width, width);
        }
      });
}

// Three results are the operands' own buffers. `up` has a row for each task, so that its sum does
// not depend on the threads.
ffi::Future adam(ffi::ThreadPool pool, Buffer, Buffer, Buffer, Buffer gradient, Buffer numbers,
                 Buffer visible_offsets, Buffer hidden_offsets, Result weights, Result mu,
                 Result nu, Result down, Result up) {
  const Instances instances(*weights, 2);
  const int64_t rows = size_of(gradient, -2), columns = size_of(gradient, -1);
  auto all = instances.map([&](int64_t i) {
    const auto own = [&](const Buffer& buffer) { return instances.start(buffer, i); };
    return std::pair(AdamStep{columns, own(numbers), own(gradient), own(visible_offsets),
                              own(hidden_offsets), own(*weights), own(*mu), own(*nu), own(*down)},
                     own(*up));
  });
  const int64_t each = size_of(*up, -2);
  const int64_t threads = count_threads(pool, 3 * kWorkPerCopy * gradient.element_count());
  return run_tasks(pool, threads, instances.count() * each, [=](int64_t index) {
    const auto& [step, sums] = all[index / each];
    take_adam_step(step, share_of(rows, index % each, each), sums + index % each * columns);
  });
}

std::vector<Part> parts_of(Numbers numbers) {
  std::vector<Part> parts;
  for (size_t i = 0; i < numbers.size(); i += 3) {
    parts.push_back({static_cast<Kind>(numbers[i]), numbers[i + 1], numbers[i + 2]});
  }
  return parts;
}

// Where `vmap` leaves the weights alone, chains of several instances share a group.
ffi::Future chains(ffi::ThreadPool pool, Buffer keys, Buffer visible, Buffer hidden, Buffer weights,
                   Buffer up, Buffer down, Buffer ts, Buffer start, Buffer clamp, Buffer field,
                   Result end, Result log_weights, Numbers visible_parts, Numbers hidden_parts) {
  const Instances instances(*end, 2);
  const int64_t width = size_of(weights, -2), height = size_of(weights, -1);
  const int64_t rows = size_of(*end, -2), num_sweeps = size_of(keys, -3);
  if (!instances.count()) return run_tasks(pool, 1, 0, [](int64_t) {});
  const bool share_weights = std::cmp_equal(weights.element_count(), width * height);
  std::vector<Sweeps> models;
  for (int64_t i = 0; i < (share_weights ? 1 : instances.count()); ++i) {
    const Rounded upward{instances.start<uint32_t>(up, i), width, height, size_of(up, -2)};
    const Rounded downward{instances.start<uint32_t>(down, i), height, width, size_of(down, -2)};
    models.push_back({.visible = {parts_of(visible_parts), width, size_of(visible, -1), downward},
                      .hidden = {parts_of(hidden_parts), height, size_of(hidden, -1), upward},
                      .weights = instances.start(weights, i),
                      .count = num_sweeps,
                      .is_annealed = size_of(visible, -2) == 2});
  }
  auto firsts = instances.map([&](int64_t i) {
    const auto own = [&](const Buffer& buffer) { return instances.start(buffer, i); };
    return Chain{0,           instances.start<uint32_t>(keys, i),
                 own(ts),     own(visible),
                 own(hidden), own(start),
                 own(clamp),  own(field),
                 own(*end),   own(*log_weights)};
  });

  const int64_t count = models.size(), each = instances.count() * rows / count;
  const double work = num_sweeps * (1.0 * width * height + kWorkPerDraw * (width + height));
  const int64_t threads = count_threads(pool, work * count * each);
  const int64_t groups =
      count_shares(fewest_groups(each, width + height, kMostChainsInAGroup), each, count, threads);
  return run_tasks(pool, threads, count * groups, [=](int64_t index) {
    const Range own = share_of(each, index % groups, groups);
    std::vector<Chain> group;
    for (int64_t i = own.begin; i < own.end; ++i) {
      Chain& chain = group.emplace_back(firsts[(index / groups * each + i) / rows]);
      const int64_t row = chain.index = i % rows;
      chain.start += row * width, chain.end += row * width, chain.log_weight += row;
      if (chain.clamp) chain.clamp += row * width;
      if (chain.field) chain.field += row * height;
    }
    run_chains(models[index / groups], group);
  });
}

// The arrays' order is that of kernels/convolutions.py. The operands are the two not wanted.
ffi::Future convolve(ffi::ThreadPool pool, Buffer first, Buffer second, Result out,
                     int64_t wanted) {
  enum { kImages, kFilters, kMaps };
  const Instances instances(*out, 4);
  const Buffer images = wanted == kImages ? *out : first, maps = wanted == kMaps ? *out : second;
  const int64_t height = size_of(images, -3), width = size_of(images, -2);
  const Convolution shape{.height = height,
                          .width = width,
                          .channels = size_of(images, -1),
                          .filter_height = height - size_of(maps, -3) + 1,
                          .filter_width = width - size_of(maps, -2) + 1,
                          .num_maps = size_of(maps, -1)};
  auto all = instances.map([&](int64_t i) {
    return std::array{instances.start(first, i), instances.start(second, i),
                      instances.start(*out, i)};
  });
  const int64_t rows = size_of(images, -4), each = wanted == kFilters ? shape.filter_height : rows;
  const double work = 1.0 * instances.count() * rows * shape.maps_size() * shape.channels *
                      shape.filter_height * shape.filter_width;
  return run_tasks(pool, count_threads(pool, work), instances.count() * each, [=](int64_t index) {
    const auto& [a, b, to] = all[index / each];
    const int64_t i = index % each, image = i * shape.image_size(), map = i * shape.maps_size();
    if (wanted == kImages) find_image(shape, a, b + map, to + image);
    if (wanted == kFilters) find_filter_row(shape, a, b, rows, i, to);
    if (wanted == kMaps) find_maps(shape, a + image, b, to + map);
  });
}

ffi::Future edge_fields(ffi::ThreadPool pool, Buffer x, Buffer weights, Buffer starts, Buffer edges,
                        Buffer others, Result out) {
  const Instances instances(*out, 2);
  const Neighbours graph{size_of(*out, -1), starts.typed_data<int32_t>(),
                         edges.typed_data<int32_t>(), others.typed_data<int32_t>()};
  auto all = instances.map([&](int64_t i) {
    return std::tuple(instances.start(weights, i), matrix_of(x, instances.start(x, i), false),
                      instances.start(*out, i));
  });
  const int64_t rows = size_of(x, -2), each = (rows + kRowsOnEdges - 1) / kRowsOnEdges;
  const double work = kWorkPerCopy * instances.count() * rows * (size_of(edges, -1) + graph.size);
  return run_tasks(pool, count_threads(pool, work), instances.count() * each, [=](int64_t index) {
    const auto& [values, from, to] = all[index / each];
    const int64_t first = index % each * kRowsOnEdges;
    find_edge_fields(graph, values, from, {first, std::min(first + kRowsOnEdges, rows)}, to);
  });
}

ffi::Future edge_sums(ffi::ThreadPool pool, Buffer v, Buffer h, Buffer pairs, Result out) {
  const Instances instances(*out, 1);
  auto all = instances.map([&](int64_t i) {
    return std::tuple(matrix_of(v, instances.start(v, i), false),
                      matrix_of(h, instances.start(h, i), false), instances.start(*out, i));
  });
  const int64_t count = size_of(*out, -1);
  const int64_t each = count_threads(pool, kWorkPerCopy * out->element_count() * size_of(v, -2));
  return run_tasks(pool, each, instances.count() * each,
                   [=, ends = pairs.typed_data<int32_t>()](int64_t index) {
                     const auto& [below, above, to] = all[index / each];
                     sum_over_edges(ends, below, above, share_of(count, index % each, each), to);
                   });
}

ffi::Error derive_keys(Buffer key, Buffer numbers, Result keys) {
  const Instances instances(*keys, 2);
  for (int64_t i = 0; i < instances.count(); ++i) {
    const auto own = [&](const Buffer& buffer) { return instances.start<uint32_t>(buffer, i); };
    fold_in(own(key), own(numbers), size_of(numbers, -1), own(*keys));
  }
  return ffi::Error::Success();
}

auto bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

}  // namespace

#pragma GCC visibility push(default)

extern "C" int64_t rbmjax_plane_size(int64_t rows, int64_t columns) {
  return plane_size(rows, columns);
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_round, round_weights,
                              bind().Arg<Buffer>().Ret<Buffer>().Ret<Buffer>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_product, product,
                              bind()
                                  .Arg<Buffer>()
                                  .Arg<Buffer>()
                                  .Ret<Buffer>()
                                  .Attr<bool>("transposes_x")
                                  .Attr<bool>("transposes_matrix"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_draws, draws,
                              bind().Arg<Buffer>().Ret<Buffer>().Attr<bool>("is_for_coins"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_softplus, softplus, bind().Arg<Buffer>().Ret<Buffer>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_adam, adam,
                              bind()
                                  .Arg<Buffer>()    // weights
                                  .Arg<Buffer>()    // mu
                                  .Arg<Buffer>()    // nu
                                  .Arg<Buffer>()    // gradient
                                  .Arg<Buffer>()    // numbers
                                  .Arg<Buffer>()    // visible_offsets
                                  .Arg<Buffer>()    // hidden_offsets
                                  .Ret<Buffer>()    // weights
                                  .Ret<Buffer>()    // mu
                                  .Ret<Buffer>()    // nu
                                  .Ret<Buffer>()    // down
                                  .Ret<Buffer>());  // up

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_chains, chains,
                              bind()
                                  .Arg<Buffer>()  // keys
                                  .Arg<Buffer>()  // visible
                                  .Arg<Buffer>()  // hidden
                                  .Arg<Buffer>()  // weights
                                  .Arg<Buffer>()  // up
                                  .Arg<Buffer>()  // down
                                  .Arg<Buffer>()  // ts
                                  .Arg<Buffer>()  // start
                                  .Arg<Buffer>()  // clamp
                                  .Arg<Buffer>()  // field
                                  .Ret<Buffer>()  // end
                                  .Ret<Buffer>()  // log_weights
                                  .Attr<Numbers>("visible_parts")
                                  .Attr<Numbers>("hidden_parts"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    rbmjax_convolve, convolve,
    bind().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>().Attr<int64_t>("wanted"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    rbmjax_edge_fields, edge_fields,
    bind().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_edge_sums, edge_sums,
                              bind().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_fold_in, derive_keys,
                              ffi::Ffi::Bind().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace rbmjax
