#include "terminals/terminal.hpp"

namespace maskahead {

Terminals::Terminals(const ByteSet& loose_bytes, std::span<const u32> whole_chars, u32 max_states)
    : regexes_(max_states), alphabets_(make_alphabets(loose_bytes, whole_chars, Algebra(regexes_))) {}

Position Terminals::start(std::string_view code, Spelling spelling, u32 low, u32 high, u64& num_visits) {
  const u64 hash = hash_of(std::hash<std::string_view>{}(code), spelling, low, high);
  const Start* known = starts_.find(hash, [&](const Start& start) {
    return start.spelling == spelling && start.low == low && start.high == high &&
           std::string_view(start.code.data(), start.code.size()) == code;
  });
  if (known) return num_visits += known->num_visits, known->position;

  StateKey key{nullptr, 0, spelling == Spelling::Text ? Phase::Boundary : Phase::Open, spelling};
  key.regex = Algebra(regexes_).read(code, alphabet(key).all);
  Algebra algebra(regexes_);
  const bool live = algebra.has_length(key.regex, low, high, true);
  const u64 cost = algebra.num_visits();
  num_visits += cost;
  const Position position{live ? intern(key, algebra) : nullptr, low, high};
  assert(position.state != &dead_);
  const std::lock_guard lock(mutex_);
  return starts_
      .insert(arena_.make<Start>(hash, arena_.copy(code), spelling, low, high, position, cost), arena_)
      ->position;
}

bool Terminals::search_length(const Position& at) {
  return Algebra(regexes_).has_length(at.state->rest, at.low, at.high);
}

u32 Terminals::shortest(Position at) {
  at.high = std::max(at.low, at.state->lengths.min);
  while (!fits(at)) ++at.high;
  return at.high;
}

u32 Terminals::count(const Position& at, u32 cap) {
  return Algebra(regexes_).count(at.state->rest, at.low, at.high, cap);
}

const State* Terminals::intern(const StateKey& key, Algebra& algebra) {
  const u64 hash = hash_of(key.regex, key.value, key.phase, key.spelling, key.left);
  const auto same = [&](const State& state) { return state.key == key; };
  if (const State* known = states_.find(hash, same)) return known;
  const Regex* rest = Decoder(algebra, alphabet(key)).rest_of(key);
  const u32 witness = algebra.witness(rest);
  if (witness == kUnbounded) return &dead_;
  assert(rest->lengths.min <= witness && witness <= rest->lengths.max);
  Lengths lengths = rest->lengths;
  if (!lengths.any_sure()) lengths.sure_min = lengths.sure_max = witness;
  const bool accepting = key.phase == Phase::End ||
                         (key.spelling == Spelling::Text && key.phase == Phase::Boundary && rest->nullable);
  const std::lock_guard lock(mutex_);
  if (const State* known = states_.find(hash, same)) return known;
  return states_.insert(arena_.make<State>(key, hash, accepting, rest, lengths), arena_);
}

const State* Terminals::resolve(Transitions::Edge& edge) {
  Algebra algebra(regexes_);
  const State* state = intern(edge.key, algebra);
  edge.to.store(state, std::memory_order_release);
  return state;
}

const Transitions& Terminals::build_transitions(const State* state) {
  Algebra algebra(regexes_);
  Decoder decoder(algebra, alphabet(state->key));
  Transitions out{};
  std::vector<StateKey> keys(1);
  const auto [first, last] = Decoder::candidate_bytes(state->key.phase);
  for (unsigned byte = first, edge = 0; byte <= last; ++byte) {
    const StateKey key = decoder.after_byte(state->key, static_cast<u8>(byte));
    if (key.phase == Phase::Dead) continue;
    if (keys[edge] != key) edge = static_cast<unsigned>(std::ranges::find(keys, key) - keys.begin());
    if (edge == keys.size()) keys.push_back(key);
    out.edge_of[byte] = static_cast<u8>(edge);
    out.bytes.add(byte);
  }
  const std::lock_guard lock(mutex_);
  if (const Transitions* known = state->transitions.load(std::memory_order_relaxed)) return *known;
  out.edges = arena_.array<Transitions::Edge>(keys.size()).data();
  for (std::size_t i = 0; i < keys.size(); ++i) out.edges[i].key = keys[i];
  const Transitions* stored = arena_.make<Transitions>(out);
  state->transitions.store(stored, std::memory_order_release);
  return *stored;
}

}  // namespace maskahead
