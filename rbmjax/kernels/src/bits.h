// A row of bits, one for each unit, in words of 64. It has a spare word after its last.
#pragma once

#include <bit>

#include "vectors.h"

namespace rbmjax {

using Bits = uint64_t;
constexpr int64_t kBits = 64;

constexpr int64_t count_words(int64_t units) { return divide_up(units, kBits); }
constexpr Bits first_bits(int64_t count) {
  return count < kBits ? (Bits{1} << count) - 1 : ~Bits{};
}

inline bool is_set(const Bits* row, int64_t unit) { return row[unit / kBits] >> unit % kBits & 1; }

// Set those of the units from `first` on that are set in `bits`.
inline void set_from(Bits* row, uint64_t first, Bits bits) {
  row[first / kBits] |= bits << first % kBits;
  row[first / kBits + 1] |= bits >> 1 >> (kBits - 1 - first % kBits);
}

template <typename Visit>
XSIMD_INLINE void for_each_set(Bits bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(std::countr_zero(bits));
}

// A vector of units as zeros and ones. `first` is a multiple of kLanes.
XSIMD_INLINE Floats load(const Bits* row, uint64_t first) {
  static constexpr uint32_t kPlaces[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                         256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  const Words bits(static_cast<uint32_t>(row[first / kBits] >> first % kBits));
  return to_floats(xsimd::min(bits & load(kPlaces), Words(1)));
}

// The word of bits for which test(vector) holds, of up to 64 of these `count` cells.
template <typename Test>
XSIMD_INLINE Bits bits_where(const float* cells, int64_t count, Test test) {
  Bits bits = 0;
  if (count >= kBits) {
    unrolled<kBits / kLanes>(
        [&](int i) { bits |= test(load(cells + i * kLanes)).mask() << i * kLanes; });
    return bits;
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    bits |= test(load_up_to(count - i, cells + i)).mask() << i;
  }
  return bits & first_bits(count);
}

// The sum of the cells whose units are on. One that is not finite shows even if its unit is off.
inline float dot(const Bits* row, const float* cells, int64_t count) {
  Floats sum(0.f);
  for (int64_t i = 0; i < count; i += kLanes) {
    sum += load(row, i) * load_up_to(count - i, cells + i);
  }
  return xsimd::reduce_add(sum);
}

}  // namespace rbmjax
