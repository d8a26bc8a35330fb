// The machine's side of frames: interning their progress, and what follows a key.
#include "structure/machine.hpp"

namespace maskahead {

const Progress* Machine::progress(const Node* node, const Tally& tally, const WordNode* seen, bool unsure) {
  const u64 hash = hash_range(hash_of(node, seen, unsure), tally.words());
  const auto same = [&](const Progress& other) {
    return other.node == node && other.seen == seen && other.unsure == unsure &&
           std::ranges::equal(other.tally, tally.words());
  };
  if (const Progress* known = progresses_.find(hash, same)) return known;

  assert(tally.completable());
  const Frame& frame = *node->frame;
  if (frame.members.size() > 1024) announce_long_work();
  Progress made{hash, node, {}, seen, unsure, tally.can_close(), false, false, tally.cost(), {}, {}};
  struct Admitted {
    std::vector<u32> fields, extras;
  };
  auto& [fields, extras] = scratch<Admitted>();
  fields.assign((frame.num_fields + 31) / 32, 0);
  extras.clear();
  for (auto [index, end] = tally.candidates(); index < end; ++index) {
    const Frame::Member& member = frame.members[index];
    bool admitted = false;
    for (u32 option = 0; !admitted && !tally.used_up(index) && option < member.values.size(); ++option) {
      admitted = tally.admits(index, option);
    }
    if (admitted && member.terminal) {
      const Position& start = member.terminal->start;
      extras.push_back(index);
      made.admits_any_key |= !frame.distinct && !frame.has_surrogate &&
                             terminals_.is_free_text(start.state) && start.low == 0 &&
                             start.high == kUnbounded && start.state->key.spelling != Spelling::Text;
    } else if (admitted) {
      set_bit(fields.data(), member.sorted);
      made.admits_field = true;
    }
  }

  const std::lock_guard lock(mutex_);
  if (const Progress* known = progresses_.find(hash, same)) return known;
  made.tally = arena_.copy(tally.words());
  made.fields = arena_.copy(fields);
  made.extras = arena_.copy(extras);
  return progresses_.insert(arena_.make<Progress>(made), arena_);
}

bool Machine::admits_key(const Progress& progress, u32 first, u32 end) const {
  for (; first < end; first = (first | 31) + 1) {
    if (const u32 bits = progress.fields[first / 32] >> (first % 32)) {
      return first + std::countr_zero(bits) < end;
    }
  }
  return false;
}

const Tail* Machine::after_key(const Tail* at, u32 member, u32 option, const WordNode* seen, bool unsure) {
  const Node* node = at->progress->node;
  const Frame& frame = *node->frame;
  Tally tally(frame, at->progress->tally);
  tally.add(member, option);
  const Tail* rest = intern({.kind = Tail::Kind::Frame,
                             .progress = progress(node, tally, seen, unsure || at->progress->unsure),
                             .next = at->next});
  return enter(frame.colon, enter(frame.members[member].values[option], enter(frame.gap, rest)));
}

const Tail* Machine::after_field(const Tail* key, u32 sorted) {
  const Progress& progress = *key->progress;
  if (!has_bit(progress.fields.data(), sorted)) return nullptr;
  const Frame& frame = *progress.node->frame;
  const u32 member = frame.field_of_key[sorted];
  if (frame.members[member].values.size() == 1) return after_key(key, member, 0, progress.seen, false);
  const Tally tally(frame, progress.tally);
  std::vector<const Tail*> tails;
  for (u32 option = 0; option < frame.members[member].values.size(); ++option) {
    if (tally.admits(member, option)) tails.push_back(after_key(key, member, option, progress.seen, false));
  }
  return unite(std::move(tails));
}

// With no key, gives a stand-in that is right up to the frame's next distinct key.
const Tail* Machine::after_capture(const Tail* capture, const std::string_view* key) {
  const WordNode* seen = capture->progress->seen;
  if (key) {
    const std::lock_guard lock(mutex_);
    seen = with_word(seen, *key, arena_);
  }
  return after_key(capture, capture->extra, 0, seen, !key);
}

}  // namespace maskahead
