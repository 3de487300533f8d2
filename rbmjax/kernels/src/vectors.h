// Vectors of the instruction set that this build is for, and arrays that hold whole ones.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>
#include <xsimd/xsimd.hpp>

namespace rbmjax {

using Floats = xsimd::batch<float>;
using Words = xsimd::batch<uint32_t>;
template <typename T>
using ArrayOf = std::vector<T, xsimd::aligned_allocator<T, 64>>;
using Array = ArrayOf<float>;

constexpr int64_t kLanes = Floats::size;

constexpr int64_t divide_up(int64_t count, int64_t by) { return (count + by - 1) / by; }
constexpr int64_t round_up(int64_t count, int64_t to) { return divide_up(count, to) * to; }

XSIMD_INLINE Floats load(const float* from) { return Floats::load_unaligned(from); }
XSIMD_INLINE Words load(const uint32_t* from) { return Words::load_unaligned(from); }
XSIMD_INLINE void store(float* to, Floats x) { x.store_unaligned(to); }
XSIMD_INLINE void store(uint32_t* to, Words x) { x.store_unaligned(to); }

// These take words as signed numbers, which every instruction set converts at once.
XSIMD_INLINE Floats to_floats(Words x) { return xsimd::to_float(xsimd::bitwise_cast<int32_t>(x)); }
XSIMD_INLINE Words to_words(Floats x) { return xsimd::bitwise_cast<uint32_t>(xsimd::to_int(x)); }

// The last vector of an array that has no room after it, with zeros in the lanes past its end.
XSIMD_INLINE Floats load_up_to(int64_t count, const float* from) {
  if (count >= kLanes) return load(from);
  float lanes[kLanes] = {};
  for (int64_t i = 0; i < count; ++i) lanes[i] = from[i];
  return load(lanes);
}

XSIMD_INLINE void store_up_to(int64_t count, float* to, Floats x) {
  if (count >= kLanes) return store(to, x);
  float lanes[kLanes];
  store(lanes, x);
  for (int64_t i = 0; i < count; ++i) to[i] = lanes[i];
}

// body(0), body(1) and so on. Arrays that it indexes stay in registers.
template <int kCount, typename Body>
XSIMD_INLINE void unrolled(Body body) {
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) body(i);
}

// body.operator()<count>(), for a count from 1 to kMost that is known only now.
template <int kMost, typename Body>
XSIMD_INLINE void with_constant(int64_t count, Body body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body.template operator()<kMost>();
}

inline Floats lane_numbers() {
  static constexpr float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(numbers);
}

inline Floats first_lanes(int64_t count, Floats x) {
  return xsimd::select(lane_numbers() < Floats(static_cast<float>(count)), x, Floats(0.f));
}

// Room for `count` cells, whatever they hold. An array never shrinks, so calls seldom allocate.
template <typename T>
T* reserve(ArrayOf<T>& array, int64_t count) {
  if (static_cast<int64_t>(array.size()) < count) array.resize(count);
  return array.data();
}

// Space that a thread keeps from call to call. Out of line, or loops would look it up each time.
template <typename Space>
__attribute__((noinline)) Space& of_this_thread() {
  thread_local const auto space = std::make_unique<Space>();
  return *space;
}

// to[i][j] = from[j][i], for `rows` values of i and `columns` of j.
inline void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                      int64_t rows, int64_t columns) {
  constexpr int64_t kSide = std::min<int64_t>(kLanes, 8);  // xsimd is slow on squares of 16
  using Side = xsimd::make_sized_batch_t<float, kSide>;
  for (int64_t i = 0; i < rows; i += kSide) {
    for (int64_t j = 0; j < columns; j += kSide) {
      if (i + kSide <= rows && j + kSide <= columns) {
        Side square[kSide];
        unrolled<kSide>(
            [&](int k) { square[k] = Side::load_unaligned(from + (j + k) * from_stride + i); });
        xsimd::transpose(square, square + kSide);
        unrolled<kSide>([&](int k) { square[k].store_unaligned(to + (i + k) * to_stride + j); });
        continue;
      }
      for (int64_t a = i; a < std::min(i + kSide, rows); ++a) {
        for (int64_t b = j; b < std::min(j + kSide, columns); ++b) {
          to[a * to_stride + b] = from[b * from_stride + a];
        }
      }
    }
  }
}

// 2^x to a relative 2e-7, with x held to [-100, 100]. With no special cases, it is twice as quick
// as the library's. A NaN gives any value.
XSIMD_INLINE Floats power_of_two(Floats x) {
  x = xsimd::min(xsimd::max(x, Floats(-100.f)), Floats(100.f));
  const Floats rounder(12582912.f);  // 1.5 * 2^23: a sum with it ends in the bits of round(x)
  const Floats sum = x + rounder, fraction = x - (sum - rounder);
  Floats series(1.5403530e-4f);  // (log 2)^n / n!
  for (float term : {1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, .24022651f, .69314718f, 1.f}) {
    series = xsimd::fma(series, fraction, Floats(term));
  }
  const Words exponent = xsimd::bitwise_cast<uint32_t>(sum) << 23;
  return xsimd::bitwise_cast<float>(xsimd::bitwise_cast<uint32_t>(series) + exponent);
}

constexpr float kLog2E = 1.44269504f;

}  // namespace rbmjax
