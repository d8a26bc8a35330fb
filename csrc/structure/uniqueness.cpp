// The machine's side of arrays whose items must differ.
//
// Heads, tails and masks know nothing of it. An item inside such an array carries a reading beside them, and
// dies with the byte that completes a repeat. While it has a rival it could also be a dead end, where every
// way on is a repeat; a search tells. The search only goes where a rival goes, so it is short. The front end
// sees to it that an array with no rival in sight can always be completed.
#include <set>

#include "structure/machine.hpp"

namespace maskahead {
namespace {

constexpr Classes kSpaces{{u64{1} << ' ' | u64{1} << '\n' | u64{1} << '\t' | u64{1} << '\r'}};

// Keys that may come in any order have the same ends in each. So while a required one is left, a search need
// only try that one next.
bool is_first_order(const Item& item) {
  if (item.kind != Item::Kind::Keys) return true;
  const Progress& progress = *item.tail->progress;
  const Frame& frame = *progress.node->frame;
  for (u32 member = 0; frame.num_ordered == 0 && member < frame.num_fields; ++member) {
    const u32 sorted = frame.members[member].sorted;
    if (frame.members[member].required && has_bit(progress.fields.data(), sorted)) {
      return item.word->first <= sorted && sorted < item.word->end;
    }
  }
  return true;
}

// A string that can go on for ever has more values than rivals.
bool is_endless(const Item& item) {
  return item.kind == Item::Kind::Terminal && item.at.state->key.spelling != Spelling::Text &&
         item.at.high == kUnbounded && item.at.state->lengths.sure_max == kUnbounded;
}

}  // namespace

Machine::Stepped Machine::advance_reading(std::span<const Item> items, u8 byte, std::string_view text,
                                          Items& out, Arena& readings) {
  Stepped stepped;
  while (!items.empty()) {
    const Reading* const from = items[0].reading;
    const auto end = std::ranges::find_if(items, [&](const Item& item) { return item.reading != from; });
    const std::size_t first = out.size();
    stepped.num_layers += advance({items.begin(), end}, byte, text, out);
    items = {end, items.end()};
    if (out.size() == first) continue;
    const auto after = from ? read_byte(*from, byte, readings) : nullptr;
    if (!after) {
      out.resize(first), stepped.met_repeat = true;
      continue;
    }
    std::array<const Reading*, 3> by_kind{*after};
    for (Item& item : std::span(out).subspan(first)) {
      const Node* mark = std::exchange(item.tokens, nullptr);
      const Unique opened = mark && byte == '[' ? mark->unique : Unique::No;
      const Reading*& reading = by_kind[static_cast<u8>(opened)];
      if (!reading && opened != Unique::No) reading = with_unique_array(*after, opened, readings);
      item.reading = reading;
    }
  }
  return stepped;
}

bool Machine::drop_dead_ends(Items& items, std::string_view text) {
  return std::erase_if(items, [&](const Item& item) {
           return !is_safe(item.reading) && !is_endless(item) && !escapes_rivals(item, text);
         }) > 0;
}

bool Machine::escapes_rivals(const Item& start, std::string_view prefix) {
  struct Visit {
    Item item;
    u32 depth;
    u8 byte;
    bool in_first_key;  // which was begun before the search, and so has not been chosen by it
  };
  Arena readings;
  Effort effort(16);
  std::set<std::array<u64, 7>> seen;
  std::string text(prefix.substr(prefix.size() - start.key_size));
  std::vector<Visit> stack{{start, 0, 0, start.kind == Item::Kind::Keys}};
  Items next;
  for (std::size_t num_visits = 0; !stack.empty(); effort.add(1)) {
    if (++num_visits > max_states_) throw LimitError("the search for an item that is no repeat");
    const auto [item, depth, last_byte, in_first_key] = stack.back();
    stack.pop_back();
    text.resize(start.key_size + depth);
    if (depth > 0) text.back() = static_cast<char>(last_byte);

    bool found = false, has_stepped = false;
    const auto take = [&, &item = item, depth = depth, in_first_key = in_first_key](u8 byte) {
      if (found) return;
      next.clear();
      has_stepped |= advance_reading({&item, 1}, byte, text, next, readings).met_repeat || !next.empty();
      for (const Item& after : next) {
        found |= is_safe(after.reading) || is_endless(after);
        const bool in_same_key = in_first_key && after.kind == Item::Kind::Keys;
        if (!found && (in_same_key || is_first_order(after)) && seen.insert(future_of(after)).second) {
          stack.push_back({after, depth + 1, byte, in_same_key});
        }
      }
    };
    // Whitespace opens no way, so it is only tried where it is needed.
    const ByteSet bytes = options({&item, 1}, text).bytes;
    const auto is_blank = [&, &item = item](u8 byte) {
      return is_json_space(byte) && !in_string(*item.reading);
    };
    bytes.for_each([&](u8 byte) { is_blank(byte) ? void() : take(byte); });
    if (!has_stepped) bytes.for_each([&](u8 byte) { is_blank(byte) ? take(byte) : void(); });
    if (found) return true;
  }
  return false;
}

void Machine::doubt_along_rivals(std::span<const Item> items, std::string& text, u32 node, Arena& readings,
                                 Doubts& doubts) {
  ByteSet bytes;
  for (const Item& item : items) {
    if (item.reading && item.reading->has_rival) bytes |= rival_bytes(*item.reading);
  }
  const Trie& trie = lexicon_->tokens().trie();
  if (!bytes.any() || trie.node(node).num_children == 0) return;
  if (node == Trie::kRoot) bytes = bytes & options(items, text).bytes;
  const bool is_idle = items.size() == 1 && !in_scalar(*items[0].reading);  // whitespace changes nothing
  Items next;
  trie.for_children(node, [&](u32 child) {
    const u8 byte = trie.byte(child);
    if (!bytes.has(byte) || (is_idle && trie.classes(child).within(kSpaces))) return;
    next.clear();
    bool has_lost = advance_reading(items, byte, text, next, readings).met_repeat;
    normalize(next);
    text += static_cast<char>(byte);
    // A reading that stands still has passed whitespace or a colon, and is as alive as it was.
    const bool stood_still = items.size() == 1 && next.size() == 1 && items[0].reading == next[0].reading;
    has_lost |= !stood_still && drop_dead_ends(next, text);
    if (has_lost) {
      (next.empty() && !has_token_heads_ ? doubts.dead : doubts.doubtful)
          .push_back(trie.subtree_tokens(child));
    } else {
      doubt_along_rivals(next, text, child, readings, doubts);
    }
    text.pop_back();
  });
}

}  // namespace maskahead
