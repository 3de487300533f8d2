// The very draws of _core/random.py, so that both paths give the same chains.
#pragma once

#include "vectors.h"

namespace rbmjax {

// Threefry blocks for a key and a run of counters. Chains that share a key ask for one run after
// another, so it makes more than it is asked for.
class Blocks {
 public:
  // Each block's left word and then its right one. They may be read some way past their end.
  const uint32_t* of(const uint32_t* key, int64_t first, int64_t count);

 private:
  uint32_t key_[2];
  int64_t first_ = 0, end_ = 0;
  ArrayOf<uint32_t> words_;
};

// An ordinary draw takes a block.
inline float uniform_draw(const uint32_t* block) {
  return static_cast<int32_t>((block[0] ^ block[1]) >> 8 | 1) * 0x1p-24f;
}

XSIMD_INLINE Floats uniform_draws(const uint32_t* blocks) {
  float draws[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) draws[lane] = uniform_draw(blocks + 2 * lane);
  return load(draws);
}

using Quarter [[gnu::may_alias]] = uint16_t;

// A coin's draw takes a quarter of a block.
inline float coin_draw(const Quarter* block, int64_t quarter) {
  const uint16_t mixed = block[0] ^ block[1] ^ block[2] ^ block[3], tail = mixed << 8 | mixed >> 8;
  const float draw = block[quarter] * 0x1p-16f + (tail + .5f) * 0x1p-32f;
  return draw < 1 - 0x1p-24f ? draw : 1 - 0x1p-24f;
}

// Those from some flat index on.
class CoinDraws {
 public:
  CoinDraws(Blocks& blocks, const uint32_t* key, int64_t first, int64_t count)
      : skipped_(first % 4),
        quarters_(reinterpret_cast<const Quarter*>(
            blocks.of(key, first / 4, divide_up(skipped_ + count, 4)))) {}

  // The leading 16 bits, for two vectors of draws. They settle nearly every comparison.
  XSIMD_INLINE std::array<Words, 2> heads(int64_t i) const {
    return xsimd::widen(xsimd::batch<uint16_t>::load_unaligned(quarters_ + skipped_ + i));
  }

  float whole(int64_t i) const {
    return coin_draw(quarters_ + ((skipped_ + i) & ~3), (skipped_ + i) & 3);
  }

 private:
  int64_t skipped_;
  const Quarter* quarters_;
};

}  // namespace rbmjax
