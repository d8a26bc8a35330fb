#include "runtime/engine.hpp"

namespace maskahead {

Engine::Engine(const std::vector<std::string_view>& texts, u32 size, CacheLimits limits)
    : tokens_(std::make_shared<TokenTable>(texts, size)),
      limits_(limits),
      lexicon_(std::make_shared<Lexicon>(tokens_, limits.max_states)) {}

Engine::Engine(const Engine& other, u32 more_states) : tokens_(other.tokens_), limits_(other.limits_) {
  limits_.max_states = saturate(u64{limits_.max_states} + more_states);
  lexicon_ = std::make_shared<Lexicon>(tokens_, limits_.max_states);
}

// The caller frees `retired` after it has let go of the lock.
void Engine::trim(Retired& retired) {
  const bool renew = lexicon_->num_bytes() > limits_.max_lexicon_bytes;
  if (renew) lexicon_ = std::make_shared<Lexicon>(tokens_, limits_.max_states);
  while (!machines_.empty() && (renew || *machine_bytes_ > limits_.max_machine_bytes)) {
    assert(!machines_.front()->retired());
    machines_.front()->retire();
    retired.push_back(std::move(machines_.front()));
    machines_.pop_front();
  }
}

std::shared_ptr<Lexicon> Engine::lexicon() {
  Retired retired;
  const std::lock_guard lock(mutex_);
  trim(retired);
  return lexicon_;
}

std::shared_ptr<Machine> Engine::machine(const std::shared_ptr<const std::string>& program,
                                         std::weak_ptr<Machine>& slot) {
  const std::shared_ptr<Lexicon> current = lexicon();
  std::unique_lock lock(mutex_);
  if (auto known = slot.lock(); known && !known->retired()) {
    assert(&known->lexicon() == lexicon_.get());
    return known;
  }
  lock.unlock();
  auto machine = std::make_shared<Machine>(program, current, limits_.max_states, machine_bytes_);
  lock.lock();
  slot = machine;
  if (current == lexicon_) {
    machines_.push_back(machine);
  } else {
    machine->retire();
  }
  return machine;
}

std::pair<std::size_t, std::size_t> Engine::num_bytes() {
  const std::lock_guard lock(mutex_);
  return {lexicon_->num_bytes(), *machine_bytes_};
}

}  // namespace maskahead
