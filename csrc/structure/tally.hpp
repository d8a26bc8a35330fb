// How far an object has come, and what that leaves possible.
//
// A frame admits a member only if it can still be completed afterwards. That one rule enforces key order,
// required keys, counts and the condition without a dead end, and without expanding them into a grammar.
#pragma once

#include <optional>

#include "structure/program.hpp"

namespace maskahead {

// Holds only what can still matter, so that objects with the same future share their masks.
class Tally {
 public:
  explicit Tally(const Frame& frame);
  Tally(const Frame& frame, std::span<const u32> words)
      : frame_(&frame), words_(words.begin(), words.end()) {}

  std::span<const u32> words() const { return words_; }
  bool started() const { return words_[kCount] > 0; }
  void add(u32 member, u32 option);
  // Whether `add` would leave the frame completable. The member must be one of `candidates`.
  bool admits(u32 member, u32 option) const;
  // The members that order and repetition leave, as a range of which some may be `used_up`.
  std::pair<u32, u32> candidates() const;
  bool used_up(u32 member) const { return remaining(member) == 0; }
  bool can_close() const;
  bool completable() const;
  // About how many bytes are left, for a completable frame.
  u32 cost() const;

 private:
  class Search;
  // After these: one word for each variable, one for each extra, then a bit for each unordered field.
  enum : u32 { kCount, kPosition, kVariables };

  u32 value(u32 level) const { return words_[kVariables + level]; }
  u32 extras_offset() const { return kVariables + static_cast<u32>(frame_->condition.members.size()); }
  u32 seen_offset() const {
    return extras_offset() + static_cast<u32>(frame_->members.size()) - frame_->num_fields;
  }
  u32 remaining(u32 member) const;
  bool is_owed(u32 member) const;
  u32 member_cost(u32 member, u32 option) const;
  u32 cheapest(u32 member) const;
  u32 condition_cost(u32 node, std::vector<std::optional<u32>>& known) const;

  const Frame* frame_;
  std::vector<u32> words_;
};

// The cost of a whole frame, or kUnbounded if no text fits it.
u32 frame_cost(const Frame& frame);

}  // namespace maskahead
