// The kernels as XLA calls them: reading its buffers, and sharing the work among its threads.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <new>
#include <tuple>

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
constexpr int64_t kMostRowsInAGroup = 64, kMostCellsInAGroup = 1 << 21;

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

// Calls task(instance, rows) on groups of rows, whose number the threads can share evenly.
template <typename Task>
ffi::Future run_groups(ffi::ThreadPool& pool, int64_t num_instances, int64_t num_rows,
                       int64_t cells_per_row, double work_per_row, Task task) {
  const int64_t threads = count_threads(pool, work_per_row * num_rows * num_instances);
  const int64_t most =
      std::clamp<int64_t>(kMostCellsInAGroup / cells_per_row, 1, kMostRowsInAGroup);
  int64_t groups = (num_rows + most - 1) / most;
  while (num_instances < threads && groups < num_rows && groups * num_instances % threads) ++groups;
  return run_tasks(pool, threads, num_instances * groups, [=](int64_t index) {
    const int64_t group = index % groups;
    task(index / groups, Range{num_rows * group / groups, num_rows * (group + 1) / groups});
  });
}

Matrix matrix_of(const Buffer& buffer, const float* data, bool is_transposed) {
  const int64_t rows = size_of(buffer, -2), columns = size_of(buffer, -1);
  return is_transposed ? Matrix{data, columns, rows, true} : Matrix{data, rows, columns, false};
}

ffi::Future tile(ffi::ThreadPool pool, Buffer matrix, Result tiles, bool is_transposed) {
  const Instances instances(*tiles, 1);
  auto all = instances.map([&](int64_t i) {
    const Matrix from = matrix_of(matrix, instances.start(matrix, i), is_transposed);
    return std::pair(from, instances.start(*tiles, i));
  });
  const int64_t each = count_tiles(size_of(matrix, is_transposed ? -2 : -1));
  const int64_t threads = count_threads(pool, kWorkPerCopy * tiles->element_count());
  return run_tasks(pool, threads, instances.count() * each, [each, all](int64_t index) {
    const auto& [from, to] = all[index / each];
    write_tile(from, index % each, to);
  });
}

ffi::Future product(ffi::ThreadPool pool, Buffer x, Buffer tiles, Result out, bool is_transposed) {
  const Instances instances(*out, 2);
  const int64_t inner = size_of(x, is_transposed ? -2 : -1), columns = size_of(*out, -1);
  auto all = instances.map([&](int64_t i) {
    return std::tuple(matrix_of(x, instances.start(x, i), is_transposed),
                      Tiles{instances.start(tiles, i), inner, columns}, instances.start(*out, i));
  });
  return run_groups(pool, instances.count(), size_of(*out, -2), inner + columns, inner * columns,
                    [all](int64_t i, Range rows) {
                      const auto& [left, right, to] = all[i];
                      multiply(left, right, rows, to);
                    });
}

std::vector<Part> parts_of(Numbers numbers) {
  std::vector<Part> parts;
  for (size_t i = 0; i < numbers.size(); i += 3) {
    parts.push_back({static_cast<Kind>(numbers[i]), numbers[i + 1], numbers[i + 2]});
  }
  return parts;
}

ffi::Future chains(ffi::ThreadPool pool, Buffer keys, Buffer visible_bias, Buffer hidden_bias,
                   Buffer up, Buffer down, Buffer ts, Buffer start, Buffer clamp, Buffer field,
                   Result end, Result log_weights, Numbers visible_parts, Numbers hidden_parts) {
  const Instances instances(*end, 2);
  const int64_t width = size_of(visible_bias, -1), height = size_of(hidden_bias, -1);
  const int64_t num_sweeps = size_of(keys, -3);
  auto all = instances.map([&](int64_t i) {
    const auto own = [&](const Buffer& buffer) { return instances.start(buffer, i); };
    return Chains{
        .visible = {parts_of(visible_parts), width, own(visible_bias), {own(up), width, height}},
        .hidden = {parts_of(hidden_parts), height, own(hidden_bias), {own(down), height, width}},
        .num_sweeps = num_sweeps,
        .keys = instances.start<uint32_t>(keys, i),
        .is_annealed = size_of(visible_bias, -2) == 2,
        .ts = own(ts),
        .start = own(start),
        .clamp = own(clamp),
        .field = own(field),
        .end = own(*end),
        .log_weights = own(*log_weights),
    };
  });
  const double work = num_sweeps * (2.0 * width * height + kWorkPerDraw * (width + height));
  return run_groups(pool, instances.count(), size_of(*end, -2), width + height, work,
                    [all](int64_t i, Range rows) { run_chains(all[i], rows); });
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

// Threefry-2x32 of each number, which is the key that `jax.random.fold_in` gives.
ffi::Error fold_in(Buffer key, Buffer numbers, Result keys) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const Instances instances(*keys, 2);
  for (int64_t i = 0; i < instances.count(); ++i) {
    const uint32_t* words = instances.start<uint32_t>(key, i);
    const uint32_t* number = instances.start<uint32_t>(numbers, i);
    uint32_t* result = instances.start<uint32_t>(*keys, i);
    const uint32_t schedule[] = {words[0], words[1], words[0] ^ words[1] ^ 0x1BD11BDA};
    for (int64_t j = 0; j < size_of(numbers, -1); ++j) {
      uint32_t left = schedule[0], right = schedule[1] + number[j];
      for (int block = 1; block <= 5; ++block) {
        for (int bits : kRotations[(block - 1) % 2]) {
          left += right, right = left ^ std::rotl(right, bits);
        }
        left += schedule[block % 3], right += schedule[(block + 1) % 3] + block;
      }
      result[2 * j] = left, result[2 * j + 1] = right;
    }
  }
  return ffi::Error::Success();
}

auto bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

}  // namespace

#pragma GCC visibility push(default)

extern "C" int64_t rbmjax_tiled_size(int64_t rows, int64_t columns) {
  return tiled_size(rows, columns);
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_tile, tile,
                              bind().Arg<Buffer>().Ret<Buffer>().Attr<bool>("is_transposed"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    rbmjax_product, product,
    bind().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>().Attr<bool>("is_transposed"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_chains, chains,
                              bind()
                                  .Arg<Buffer>()  // keys
                                  .Arg<Buffer>()  // visible_bias
                                  .Arg<Buffer>()  // hidden_bias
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

XLA_FFI_DEFINE_HANDLER_SYMBOL(rbmjax_fold_in, fold_in,
                              ffi::Ffi::Bind().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace rbmjax
