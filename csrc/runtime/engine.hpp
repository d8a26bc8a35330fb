// A vocabulary's caches, and how they stay bounded.
//
// Interned objects cannot be evicted one by one, so they go by generations: a full lexicon is retired
// whole, and a new one begun. Machines are retired oldest first. A matcher keeps what it is using alive,
// and a compiled grammar can always make a new machine from its program.
#pragma once

#include <deque>

#include "structure/machine.hpp"

namespace maskahead {

struct CacheLimits {
  u32 max_states;
  std::size_t max_lexicon_bytes, max_machine_bytes;
};

class Engine {
 public:
  Engine(const std::vector<std::string_view>& texts, u32 size, CacheLimits limits);
  // The same tokens, with caches of its own: for a grammar whose terminals no other will have.
  Engine(const Engine& other, u32 more_states);

  const TokenTable& tokens() const { return *tokens_; }
  const CacheLimits& limits() const { return limits_; }
  std::shared_ptr<Lexicon> lexicon();
  // The machine in `slot` if it is still current, or else a new one, which is put there.
  std::shared_ptr<Machine> machine(const std::shared_ptr<const std::string>& program,
                                   std::weak_ptr<Machine>& slot);
  // Bytes in the current lexicon, and in the machines that are kept.
  std::pair<std::size_t, std::size_t> num_bytes();

 private:
  using Retired = std::vector<std::shared_ptr<Machine>>;
  void trim(Retired& retired);

  std::shared_ptr<const TokenTable> tokens_;
  CacheLimits limits_;
  Arena::Total machine_bytes_ = std::make_shared<std::atomic<std::size_t>>(0);
  std::mutex mutex_;  // guards what follows, and every slot
  std::shared_ptr<Lexicon> lexicon_;
  std::deque<std::shared_ptr<Machine>> machines_;
};

class CompiledGrammar {
 public:
  CompiledGrammar(std::shared_ptr<Engine> engine, std::string program)
      : engine_(std::move(engine)), program_(std::make_shared<const std::string>(std::move(program))) {}

  const Engine& engine() const { return *engine_; }
  std::shared_ptr<Machine> machine() { return engine_->machine(program_, machine_); }

 private:
  std::shared_ptr<Engine> engine_;
  std::shared_ptr<const std::string> program_;
  std::weak_ptr<Machine> machine_;
};

}  // namespace maskahead
