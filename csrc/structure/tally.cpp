#include "structure/tally.hpp"

#include <map>
#include <set>

namespace maskahead {

// Looks for values of the condition's variables that satisfy it with a possible number of members.
class Tally::Search {
 public:
  explicit Search(const Tally& tally) : tally_(tally), frame_(*tally.frame_) {}

  // Notes that `member` comes, `needed` times at least. Gives how many members more that makes possible.
  u32 draw(u32 member, u32 needed) {
    if (!frame_.members[member].shares_keys) return tally_.remaining(member);
    const auto [pool, is_new] = drawn_.try_emplace(frame_.members[member].pool, 0);
    pool->second += needed;
    return is_new ? tally_.remaining(member) : 0;
  }

  // `least` and `most` bound the final count, given the variables before `level`.
  bool from(u32 level, u32 node, u32 least, u32 most) {
    if (node == Diagram::kFalse || least > frame_.high) return false;
    if (level == frame_.condition.members.size()) return most >= frame_.low;
    if (frame_.high == kUnbounded) least = 0;
    most = std::min(most, frame_.low);
    const std::pair key(std::array{level, node, least, most}, drawn_);
    if (failed_.contains(key)) return false;

    const u32 member = frame_.condition.members[level];
    const auto pool = drawn_.find(frame_.members[member].pool);
    const u32 remaining = tally_.remaining(member) - (pool == drawn_.end() ? 0 : pool->second);
    const auto with = [&](u32 value, u32 needed) {
      const auto before = drawn_;
      const bool found = from(level + 1, frame_.condition.branch(node, level, value), least + needed,
                              plus(most, value ? draw(member, needed) : 0));
      return drawn_ = before, found;
    };
    if (const u32 value = tally_.value(level)) {
      if (with(value, 0)) return true;
    } else {
      if (!tally_.is_owed(member) && with(0, 0)) return true;
      for (u32 option = 0; remaining > 0 && option < frame_.members[member].values.size(); ++option) {
        if (tally_.member_cost(member, option) != kUnbounded && with(option + 1, 1)) return true;
      }
    }
    failed_.insert(key), effort_.add(1);
    return false;
  }

 private:
  const Tally& tally_;
  const Frame& frame_;
  std::map<u32, u32> drawn_;  // from each pool of keys that is in use
  std::set<std::pair<std::array<u32, 4>, std::map<u32, u32>>> failed_;
  Effort effort_{256};
};

Tally::Tally(const Frame& frame) : frame_(&frame) {
  words_.resize(seen_offset() + (frame.num_fields - frame.num_ordered + 31) / 32);
}

u32 Tally::remaining(u32 member) const {
  const Frame& frame = *frame_;
  const u32 capacity = frame.members[member].capacity;
  if (member < frame.num_ordered) return member >= words_[kPosition] ? capacity : 0;
  if (member < frame.num_fields) {
    return has_bit(&words_[seen_offset()], member - frame.num_ordered) ? 0 : capacity;
  }
  return capacity - words_[extras_offset() + frame.members[member].pool - frame.num_fields];
}

bool Tally::is_owed(u32 member) const {
  if (!frame_->members[member].required) return false;
  if (member < frame_->num_ordered) return member >= words_[kPosition];
  return !has_bit(&words_[seen_offset()], member - frame_->num_ordered);
}

u32 Tally::member_cost(u32 member, u32 option) const {
  const Frame& frame = *frame_;
  const u32 around =
      plus(plus(frame.colon->cost, frame.gap->cost), frame.comma->productive() ? frame.comma->cost : 0);
  return plus(plus(frame.members[member].key_cost, frame.members[member].values[option]->cost), around);
}

u32 Tally::cheapest(u32 member) const {
  u32 cost = kUnbounded;
  if (remaining(member) == 0) return cost;
  for (u32 option = 0; option < frame_->members[member].values.size(); ++option) {
    cost = std::min(cost, member_cost(member, option));
  }
  return cost;
}

void Tally::add(u32 member, u32 option) {
  const Frame& frame = *frame_;
  assert(member >= words_[kPosition] && !used_up(member) && option < frame.members[member].values.size());
  if (frame.high != kUnbounded || words_[kCount] < std::max<u32>(frame.low, 1)) ++words_[kCount];
  words_[kPosition] = std::min(member + 1, frame.num_ordered);
  if (frame.members[member].level != kUnbounded) {
    words_[kVariables + frame.members[member].level] = option + 1;
  }
  if (member >= frame.num_fields) {
    const Frame::Member& extra = frame.members[member];
    words_[extras_offset() + extra.pool - frame.num_fields] += extra.capacity != kAmple;
  } else if (member >= frame.num_ordered) {
    set_bit(&words_[seen_offset()], member - frame.num_ordered);
  }
}

std::pair<u32, u32> Tally::candidates() const {
  for (u32 member = words_[kPosition]; member < frame_->num_ordered; ++member) {
    if (frame_->members[member].required) return {words_[kPosition], member + 1};
  }
  return {words_[kPosition], static_cast<u32>(frame_->members.size())};
}

bool Tally::admits(u32 member, u32 option) const {
  if (member_cost(member, option) == kUnbounded) return false;
  const bool skips_nothing = std::min(member, frame_->num_ordered) == words_[kPosition];
  const bool unconditional =
      frame_->condition.members.empty() ||
      (skips_nothing && frame_->members[member].level == kUnbounded && !frame_->members[member].shares_keys);
  const u32 count = words_[kCount] + 1;
  if (count > frame_->high) return false;
  // With no maximum, a member that skips nothing uses up one of what was already enough.
  if (unconditional && frame_->high == kUnbounded && (skips_nothing || count >= frame_->low)) return true;
  if (frame_->condition.members.empty() && count >= frame_->low &&
      plus(count, frame_->num_required) <= frame_->high) {
    return true;
  }
  Tally next = *this;
  next.add(member, option);
  return next.completable();
}

bool Tally::can_close() const {
  const Diagram& condition = frame_->condition;
  for (u32 member = words_[kPosition]; member < frame_->num_fields; ++member) {
    if (is_owed(member)) return false;
  }
  u32 node = condition.root;
  for (u32 level = 0; level < condition.members.size(); ++level) {
    node = condition.branch(node, level, value(level));
  }
  return node == Diagram::kTrue && words_[kCount] >= frame_->low;
}

bool Tally::completable() const {
  Search search(*this);
  u32 least = words_[kCount], most = least;
  for (u32 member = words_[kPosition]; member < frame_->members.size(); ++member) {
    if (frame_->members[member].level != kUnbounded) continue;
    const bool possible = cheapest(member) != kUnbounded;
    if (is_owed(member) && !possible) return false;
    least += is_owed(member);
    if (possible) most = plus(most, search.draw(member, 0));
  }
  return frame_->low <= frame_->high && search.from(0, frame_->condition.root, least, most);
}

u32 Tally::condition_cost(u32 node, std::vector<std::optional<u32>>& known) const {
  if (node <= Diagram::kTrue) return node == Diagram::kTrue ? 0 : kUnbounded;
  if (known[node]) return *known[node];
  const auto& [level, next] = frame_->condition.decisions[node];
  const u32 member = frame_->condition.members[level];
  u32 cost = value(level) || !is_owed(member) ? condition_cost(next[value(level)], known) : kUnbounded;
  for (u32 option = 0; !value(level) && !used_up(member) && option + 1 < next.size(); ++option) {
    const u32 own = minus(member_cost(member, option), is_owed(member) ? cheapest(member) : 0);
    cost = std::min(cost, plus(own, condition_cost(next[option + 1], known)));
  }
  known[node] = cost;
  return cost;
}

u32 Tally::cost() const {
  u32 cost = frame_->close->cost, count = words_[kCount], filler = kUnbounded;
  for (u32 member = words_[kPosition]; member < frame_->members.size(); ++member) {
    if (is_owed(member)) {
      cost = plus(cost, cheapest(member)), ++count;
    } else if (count < frame_->low) {
      filler = std::min(filler, cheapest(member));
    }
  }
  std::vector<std::optional<u32>> known(frame_->condition.decisions.size());
  return plus(cost, std::max(times(filler, minus(frame_->low, count)),
                             condition_cost(frame_->condition.root, known)));
}

u32 frame_cost(const Frame& frame) {
  if (!frame.close->productive()) return kUnbounded;
  // Without a comma there is room for one member at most.
  Frame usable = frame;
  if (!frame.comma->productive()) usable.high = std::min<u32>(frame.high, 1);
  const Tally tally(usable);
  return tally.completable() ? saturate(tally.cost()) : kUnbounded;
}

}  // namespace maskahead
