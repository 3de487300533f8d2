// Gibbs sweeps and annealing, for a group of chains that share their weights.
//
// A state is bits, and a field is a sum of rounded weights. Few visible cells are anything but 0 or
// 1, as grey levels and places in bins are. Those are *fractions*, and their field is in floats.
#include "layer.h"

namespace rbmjax {
namespace {

class Group {
 public:
  void run(const Sweeps& sweeps, std::span<const Chain> chains) {
    sweeps_ = &sweeps, chains_ = chains;
    start();
    for (int64_t sweep = 0; sweep < sweeps.count; ++sweep) {
      const bool has_field = sweep == 0 && chains[0].field;
      if (!has_field) hidden_.sums.catch_up(), multiply_fractions();
      for (int64_t i = 0; i < std::ssize(chains); ++i) {
        if (!is_nan_[i]) draw_hidden(i, sweep, has_field);
      }
      visible_.sums.catch_up();
      for (int64_t i = 0; i < std::ssize(chains); ++i) {
        if (!is_nan_[i]) draw_visible(i, sweep);
      }
    }
    for (int64_t i = 0; i < std::ssize(chains); ++i) finish(i);
  }

 private:
  void start() {
    const int64_t count = chains_.size(), num_ts = sweeps_->is_annealed ? sweeps_->count + 1 : 1;
    width_ = sweeps_->visible.size, height_ = sweeps_->hidden.size, words_ = count_words(width_);
    float largest_t = 0;
    for (const Chain& chain : chains_) {
      if (&chain != &chains_[0] && chain.ts == (&chain - 1)->ts) continue;
      for (int64_t i = 0; i < num_ts; ++i) largest_t = std::max(largest_t, std::abs(chain.ts[i]));
    }
    visible_.reset(*sweeps_, false, count, largest_t);
    hidden_.reset(*sweeps_, true, count, largest_t);
    is_nan_.assign(count, false), log_weights_.assign(count, 0), held_.assign(count * words_, 0);
    Bits* next = reserve(next_, count_words(std::max(width_, height_)) + 1);

    draws_fractions_ = has_fractions_ = has_fractions(sweeps_->visible);
    for (int64_t i = 0; i < count; ++i) {
      const Chain& chain = chains_[i];
      for (int64_t word = 0, first = 0; word < words_; ++word, first += kBits) {
        const auto is_not_0 = [](Floats x) { return x != Floats(0.f); };
        const auto is_1 = [](Floats x) { return x == Floats(1.f); };
        if (chain.clamp) held(i)[word] = bits_where(chain.clamp + first, width_ - first, is_not_0);
        // Given the first field, only the cells that are held have any say.
        const Bits read = chain.field ? held(i)[word] : ~Bits{};
        next[word] = read & bits_where(chain.start + first, width_ - first, is_1);
        has_fractions_ |=
            !!(read & ~next[word] & bits_where(chain.start + first, width_ - first, is_not_0));
      }
      hidden_.sums.move(i, next);
    }

    fractions_have_moved_ = has_fractions_;
    if (!has_fractions_) return;
    reserve(fractions_, count * width_), reserve(of_fractions_, count * height_);
    for (int64_t i = 0; i < count; ++i) {
      const float* start = chains_[i].start;
      std::replace_copy(start, start + width_, fractions(i), 1.f, 0.f);
    }
  }

  void multiply_fractions() {
    if (!std::exchange(fractions_have_moved_, false)) return;
    const int64_t count = chains_.size();
    multiply({fractions_.data(), count, width_, false}, {sweeps_->weights, width_, height_, false},
             {0, count}, {0, height_}, of_fractions_.data());
  }

  void draw_hidden(int64_t i, int64_t sweep, bool has_field) {
    const Chain& chain = chains_[i];
    const float* parameters = chain.hidden;
    if (has_field) {
      hidden_.take_field(chain.field);
    } else {
      hidden_.look_at(i, has_fractions_ ? &of_fractions_[i * height_] : nullptr);
    }
    if (sweeps_->is_annealed) {
      const float* ts = chain.ts + sweep;
      const float gap = visible_.energy_gap(chain.visible, hidden_.sums.units(i), fractions(i));
      log_weights_[i] += hidden_.cgf_change(chain.hidden, ts) + (ts[1] - ts[0]) * gap;
      parameters = hidden_.blended(chain.hidden, ts[1]);
    }
    Drawn drawn = blank(height_, nullptr);
    hidden_.sample(parameters, has_field ? 1 : t_of(chain, sweep), keys_of(chain, sweep),
                   chain.index, drawn);
    is_nan_[i] = drawn.is_nan;
    visible_.sums.move(i, drawn.on);
  }

  void draw_visible(int64_t i, int64_t sweep) {
    const Chain& chain = chains_[i];
    const float t = t_of(chain, sweep);
    const bool moves_fractions = has_fractions_ && (draws_fractions_ || sweep == 0);
    Drawn drawn = blank(width_, moves_fractions ? fractions(i) : nullptr);
    visible_.look_at(i, nullptr);
    visible_.sample(sweeps_->is_annealed ? visible_.blended(chain.visible, t) : chain.visible, t,
                    keys_of(chain, sweep) + 2 * sweeps_->hidden.parts.size(), chain.index, drawn);

    const Bits* now = hidden_.sums.units(i);
    for (int64_t word = 0; chain.clamp && word < words_; ++word) {
      drawn.on[word] ^= (drawn.on[word] ^ now[word]) & held(i)[word];
      for_each_set(moves_fractions ? held(i)[word] : 0, [&](int bit) {
        const float cell = chain.start[word * kBits + bit];
        drawn.fractions[word * kBits + bit] = cell == 1 ? 0 : cell;
      });
    }
    is_nan_[i] = drawn.is_nan, fractions_have_moved_ |= moves_fractions;
    hidden_.sums.move(i, drawn.on);
  }

  void finish(int64_t i) {
    const Chain& chain = chains_[i];
    for (int64_t j = 0; j < width_; j += kLanes) {
      Floats x = load(hidden_.sums.units(i), j);
      if (has_fractions_) x += load_up_to(width_ - j, fractions(i) + j);
      store_up_to(width_ - j, chain.end + j, x);
    }
    for (int64_t j = 0; is_nan_[i] && j < width_; ++j) {
      chain.end[j] = is_set(held(i), j) ? chain.start[j] : NAN;
    }
    *chain.log_weight = is_nan_[i] ? NAN : static_cast<float>(log_weights_[i]);
  }

  Drawn blank(int64_t size, float* fractions) {
    std::fill_n(next_.data(), count_words(size) + 1, 0);
    if (fractions) std::fill_n(fractions, size, 0.f);
    return {next_.data(), fractions, false};
  }

  float t_of(const Chain& chain, int64_t sweep) const {
    return chain.ts[sweeps_->is_annealed ? sweep + 1 : 0];
  }
  const uint32_t* keys_of(const Chain& chain, int64_t sweep) const {
    return chain.keys + 2 * sweep * (sweeps_->hidden.parts.size() + sweeps_->visible.parts.size());
  }
  Bits* held(int64_t i) { return &held_[i * words_]; }
  float* fractions(int64_t i) { return has_fractions_ ? &fractions_[i * width_] : nullptr; }

  const Sweeps* sweeps_;
  std::span<const Chain> chains_;
  int64_t width_, height_, words_;
  Units visible_, hidden_;
  ArrayOf<Bits> next_, held_;
  std::vector<char> is_nan_;
  std::vector<double> log_weights_;

  bool has_fractions_, draws_fractions_, fractions_have_moved_;
  Array fractions_, of_fractions_;
};

}  // namespace

void run_chains(const Sweeps& sweeps, std::span<const Chain> chains) {
  // Filling holes holds most rows whole. Those have nothing to draw, unless they are weighed.
  std::vector<Chain> moving;
  for (const Chain& chain : chains) {
    const float *clamp = chain.clamp, *end = clamp ? clamp + sweeps.visible.size : nullptr;
    if (sweeps.is_annealed || !clamp || std::find(clamp, end, 0.f) != end) {
      moving.push_back(chain);
    } else {
      std::copy_n(chain.start, sweeps.visible.size, chain.end), *chain.log_weight = 0;
    }
  }
  if (!moving.empty()) of_this_thread<Group>().run(sweeps, moving);
}

}  // namespace rbmjax
