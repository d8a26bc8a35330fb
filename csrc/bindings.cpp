// The only file that knows Python. It checks every argument, so that no call can crash the core.
//
// Calls on a matcher keep the GIL: they take about a microsecond, and getting it back can take milliseconds.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <future>

#include "runtime/job.hpp"
#include "runtime/lookahead.hpp"
#include "support/fork.hpp"
#include "support/kernels.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace maskahead {
namespace {

// Python holds these handles; threads of the pool share only what they point to.
template <class T>
struct Handle {
  std::shared_ptr<T> self;
  T* operator->() const { return self.get(); }
};

struct Cursor : Handle<Matcher> {
  explicit Cursor(std::shared_ptr<Matcher> matcher) : Handle{std::move(matcher)}, tokens(self->tokens()) {}
  const TokenTable& tokens;  // at hand, so that checking a batch touches no matcher
};

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

nb::object project_error(const char* name) {
  return nb::module_::import_("maskahead.grammars.errors").attr(name);
}

[[noreturn]] void refuse(const nb::object& error) {
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

// Takes NumPy integers and one-element tensors too. Saturates, so that range checks catch what is huge.
Py_ssize_t integer(nb::handle value) {
  const Py_ssize_t number = PyNumber_AsSsize_t(value.ptr(), nullptr);
  if (number == -1 && PyErr_Occurred()) throw nb::python_error();
  return number;
}

u32 token_id(nb::handle value, const TokenTable& tokens) {
  const Py_ssize_t token = integer(value);
  if (token >= 0 && token < static_cast<Py_ssize_t>(tokens.size())) return static_cast<u32>(token);
  throw std::invalid_argument(
      "token id " + text_of(value) + " is out of range: this vocabulary has ids 0 to " +
      std::to_string(tokens.size() - 1) + ". If the logits are wider, give the Vocabulary that size");
}

// A 2-D array whose rows are contiguous, pinned for as long as this lives.
class Matrix {
 public:
  Matrix(nb::handle array, const char* name, bool writable) : name_(name) {
    nb::object shared;
    if (!PyObject_CheckBuffer(array.ptr())) {
      if (!nb::hasattr(array, "numpy")) {
        fail<nb::builtin_exception>("must be a NumPy array or a CPU torch tensor, not " +
                                    text_of(array.type()));
      }
      array = shared = array.attr("numpy")();
    }
    if (PyObject_GetBuffer(array.ptr(), &buffer_.view, PyBUF_RECORDS_RO) != 0) throw nb::python_error();
    const Py_buffer& view = buffer_.view;
    if (view.ndim != 2) fail("must have 2 dimensions (rows, columns), not " + std::to_string(view.ndim));
    if (writable && view.readonly) fail("is read-only");
    const auto misplaced = [&](auto offset) { return static_cast<Py_ssize_t>(offset) & (view.itemsize - 1); };
    if ((view.shape[1] > 1 && view.strides[1] != view.itemsize) || misplaced(hash_word(view.buf)) ||
        misplaced(view.strides[0]) ||
        (writable && view.shape[0] > 1 && std::abs(view.strides[0]) < view.shape[1] * view.itemsize)) {
      fail("must have contiguous, aligned rows that do not overlap: pass a copy");
    }
  }

  std::size_t num_rows() const { return buffer_.view.shape[0]; }
  std::size_t num_columns() const { return buffer_.view.shape[1]; }
  std::size_t item_size() const { return buffer_.view.itemsize; }

  template <class T>
  T* row(Py_ssize_t index) const {
    if (index < 0 || index >= buffer_.view.shape[0]) {
      throw std::out_of_range("row " + std::to_string(index) + " is out of range: the " + name_ + " has " +
                              std::to_string(num_rows()) + " rows");
    }
    return reinterpret_cast<T*>(static_cast<char*>(buffer_.view.buf) + index * buffer_.view.strides[0]);
  }

  void require_int32() const {
    std::string_view format = buffer_.view.format ? buffer_.view.format : "B";
    if (format.starts_with('<') || format.starts_with('=') || format.starts_with('@')) {
      format.remove_prefix(1);
    }
    if (item_size() != 4 || (format != "i" && format != "l")) {
      fail<nb::builtin_exception>("must have dtype int32: make one with vocabulary.new_mask(rows)");
    }
  }

  void require_width(const TokenTable& tokens) const {
    if (num_columns() == tokens.num_words()) return;
    fail("has shape (" + std::to_string(num_rows()) + ", " + std::to_string(num_columns()) +
         "), but a vocabulary of " + std::to_string(tokens.size()) + " tokens needs " +
         std::to_string(tokens.num_words()) + " words a row: make one with vocabulary.new_mask(rows)");
  }

 private:
  struct Buffer {
    Py_buffer view{};
    ~Buffer() { PyBuffer_Release(&view); }
  };

  template <class Error = std::invalid_argument>
  [[noreturn]] void fail(const std::string& problem) const {
    const std::string message = std::string("the ") + name_ + " " + problem;
    if constexpr (std::is_same_v<Error, nb::builtin_exception>) throw nb::type_error(message.c_str());
    throw std::invalid_argument(message);
  }

  const char* name_;
  Buffer buffer_;
};

// `work` must not throw.
template <class Work>
void without_gil(Work work) {
  PyThreadState* state = PyEval_SaveThread();
  work();
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // Python ends a daemon thread at exit by unwinding it, which would abort the process from here.
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

struct PinnedJob {
  std::unique_ptr<Matrix> mask;
  nb::tuple cursors;
  std::shared_ptr<Job> job;
  ~PinnedJob() {
    if (job) job->wait();
  }
};

Handle<Engine> make_engine(const nb::list& tokens, u32 size, u64 max_states, std::size_t lexicon_bytes,
                           std::size_t machine_bytes) {
  std::vector<std::string_view> texts;
  texts.reserve(tokens.size());
  for (const nb::handle token : tokens) {
    if (!token.is_none() && !nb::isinstance<nb::bytes>(token)) {
      throw nb::type_error(
          ("token " + std::to_string(texts.size()) + " must be bytes or None, not " + text_of(token.type()))
              .c_str());
    }
    texts.push_back(token.is_none() ? std::string_view() : view(nb::borrow<nb::bytes>(token)));
  }
  return {
      std::make_shared<Engine>(texts, size, CacheLimits{saturate(max_states), lexicon_bytes, machine_bytes})};
}

template <class Work>
auto compiling(const Engine& engine, Work work) {
  try {
    return work();
  } catch (const LimitError& error) {
    const char* fix =
        "simplify the constraint, or give the Vocabulary limits=Limits(max_states=...) with a higher value";
    const nb::object refusal = project_error("TooManyStatesError")(
        describe_limit(error, engine.limits().max_states), "fix"_a = fix, "limit"_a = "max_states");
    if (const auto* at = dynamic_cast<const NodeLimitError*>(&error)) refusal.attr("node") = at->node;
    refuse(refusal);
  }
}

Handle<CompiledGrammar> make_grammar(const Handle<Engine>& engine, const nb::bytes& program) {
  auto grammar = std::make_shared<CompiledGrammar>(engine.self, std::string(view(program)));
  // A pattern can take a good part of a second, which must not stop the threads that run a model.
  std::packaged_task<bool()> build([grammar] { return grammar->machine()->satisfiable(); });
  without_gil([&] {
    const std::shared_lock inside(*fork_guard().gate);
    build();
  });
  if (!compiling(*engine.self, [&] { return build.get_future().get(); })) {
    refuse(project_error("UnsatisfiableError")(
        "the constraint is unsatisfiable: no text that this vocabulary can spell fits it",
        "fix"_a =
            "look for parts that contradict each other, recursion with no way out, or a character or token "
            "that the vocabulary lacks"));
  }
  return {grammar};
}

// Whether the text, or else any text, fits; and the states that were searched.
std::pair<bool, u64> terminal_accepts(const Handle<Engine>& engine, const nb::bytes& code, u32 low, u32 high,
                                      const std::optional<nb::bytes>& text) {
  const auto lexicon = engine->lexicon();
  u64 num_visits = 0;
  const bool fits = compiling(*engine.self, [&] {
    Position at = lexicon->terminals().start(view(code), Spelling::Text, saturate(low), high, num_visits);
    if (!at.state || !text) return at.state != nullptr;
    return std::ranges::all_of(view(*text), [&](u8 byte) { return lexicon->terminals().step(at, byte); }) &&
           at.can_end();
  });
  return {fits, num_visits};
}

void post(Pool& pool, std::shared_ptr<Job> job) {
  pool.post([job](u32 thread) { job->work(thread); }, job->size());
}

PinnedJob* submit(Pool& pool, const nb::list& matchers, nb::handle mask, nb::handle tokens, nb::handle rows) {
  auto pinned = std::make_unique<PinnedJob>();
  const Matrix& matrix = *(pinned->mask = std::make_unique<Matrix>(mask, "mask", true));
  matrix.require_int32();
  const nb::tuple& held = pinned->cursors = nb::tuple(matchers);
  const auto column = [&](nb::handle values, const char* name) {
    const nb::tuple copy = values.is_none() ? nb::tuple() : nb::tuple(values);
    if (values.is_none() || copy.size() == held.size()) return copy;
    throw std::invalid_argument(std::to_string(held.size()) + " matchers need as many " + name + ", not " +
                                std::to_string(copy.size()));
  };
  const nb::tuple token_ids = column(tokens, "tokens"), row_ids = column(rows, "rows");
  std::vector<Job::Row> work(held.size());
  const nb::handle cursor_type = nb::type<Cursor>();
  std::vector<bool> taken(matrix.num_rows());
  for (std::size_t i = 0; i < work.size(); ++i) {
    const Py_ssize_t row = row_ids.size() ? integer(row_ids[i]) : static_cast<Py_ssize_t>(i);
    work[i] = {nullptr, kUnbounded, matrix.row<u32>(row)};
    if (taken[row]) throw std::invalid_argument("row " + std::to_string(row) + " is given to two matchers");
    taken[row] = true;
    if (held[i].is_none()) continue;
    const nb::handle item = held[i];
    if (!item.type().is(cursor_type) || !nb::inst_ready(item)) {
      throw nb::type_error("the native pool takes native matchers only");
    }
    const Cursor& cursor = *nb::inst_ptr<Cursor>(item);
    work[i].matcher = cursor.self.get();
    matrix.require_width(cursor.tokens);
    if (token_ids.size() && integer(token_ids[i]) >= 0) work[i].token = token_id(token_ids[i], cursor.tokens);
  }
  post(pool, pinned->job = std::make_shared<Job>(std::move(work), matrix.num_columns()));
  return pinned.release();
}

void apply_rows(nb::handle logits_array, nb::handle mask_array, u32 fill,
                const std::optional<std::vector<Py_ssize_t>>& rows) {
  const Matrix logits(logits_array, "logits array", true), mask(mask_array, "mask", false);
  mask.require_int32();
  if (logits.item_size() != 2 && logits.item_size() != 4) {
    throw nb::type_error("logits must be 16 or 32 bits wide");
  }
  std::vector<std::pair<void*, const u32*>> pairs(rows ? rows->size() : logits.num_rows());
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const Py_ssize_t row = rows ? (*rows)[i] : static_cast<Py_ssize_t>(i);
    pairs[i] = {logits.row<char>(row), mask.row<u32>(row)};
  }
  for (const auto& [values, bits] : pairs) {
    if (logits.item_size() == 4) {
      apply_mask(static_cast<u32*>(values), logits.num_columns(), {bits, mask.num_columns()}, fill);
    } else {
      apply_mask(static_cast<u16*>(values), logits.num_columns(), {bits, mask.num_columns()},
                 static_cast<u16>(fill));
    }
  }
}

nb::list pieces_of(const std::vector<u32>& completion) {
  nb::list pieces;
  std::string run;
  const auto flush = [&] {
    if (!run.empty()) pieces.append(nb::bytes(run.data(), run.size()));
    run.clear();
  };
  for (const u32 symbol : completion) {
    if (symbol < 256) {
      run += static_cast<char>(symbol);
    } else {
      flush();
      pieces.append(symbol - 256);
    }
  }
  flush();
  return pieces;
}

void bind_matcher(nb::module_& module) {
  using Self = const Cursor&;
  nb::class_<Cursor>(module, "Cursor")
      .def(
          "fill_mask",
          [](Self self, nb::handle mask, nb::handle row) {
            const Matrix matrix(mask, "mask", true);
            matrix.require_int32();
            matrix.require_width(self.tokens);
            self->fill_mask(matrix.row<u32>(integer(row)));
          },
          "mask"_a.none(), "row"_a = 0)
      .def(
          "accept", [](Self self, nb::handle token) { return self->accept(token_id(token, self.tokens)); },
          "token"_a.none())
      .def("rollback",
           [](Self self, nb::handle count) {
             if (integer(count) < 0) {
               throw std::invalid_argument("cannot roll back a negative number of tokens");
             }
             self->rollback(integer(count));
           })
      .def("fork", [](Self self) { return Cursor{self->fork()}; })
      .def("is_complete", [](Self self) { return self->is_complete(); })
      .def("is_stopped", [](Self self) { return self->is_stopped(); })
      .def("num_tokens", [](Self self) { return self->num_tokens(); })
      .def("last_tokens", [](Self self, std::size_t count) { return self->last_tokens(count); })
      .def("forced_bytes",
           [](Self self) {
             const std::string forced = self->forced_bytes();
             return nb::bytes(forced.data(), forced.size());
           })
      .def("can_span", [](Self self, const nb::bytes& prefix,
                          std::size_t start) { return self->can_span(view(prefix), start); })
      .def("completion", [](Self self) { return pieces_of(self->completion()); });
}

nb::list listed(const std::vector<Span>& spans) {
  nb::list list;
  for (const Span& span : spans) list.append(nb::make_tuple(span.thread, span.start_ns, span.end_ns));
  return list;
}

void bind_pool(nb::module_& module) {
  nb::class_<PinnedJob>(module, "Job")
      .def("wait",
           [](const PinnedJob& self) {
             if (!self.job->finished()) without_gil([job = self.job] { job->wait(); });
             return self.job->failures();
           })
      .def("spans", [](const PinnedJob& self) { return listed(self.job->spans()); });

  nb::class_<Pool>(module, "Pool")
      .def(nb::init<u32>())
      .def("submit", submit, "matchers"_a, "mask"_a.none(), "tokens"_a.none(), "rows"_a.none())
      .def("prefetch", [](Pool& self, const Cursor& matcher) {
        if (self.num_threads() == 0 || matcher->prepare_mask(false)) return;
        post(self, std::make_shared<Job>(matcher.self));
      });
}

// Members go in reverse order, so the threads have ended before what they read and write is let go.
struct PinnedLookahead {
  PinnedLookahead(const Handle<Engine>& vocabulary, nb::handle mask_array, u32 num_threads)
      : engine(vocabulary.self), masks(mask_array, "mask", true) {
    masks.require_int32();
    masks.require_width(engine->tokens());
    std::vector<u32*> rows(masks.num_rows());
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = masks.row<u32>(static_cast<Py_ssize_t>(i));
    self = std::make_unique<Lookahead>(rows, num_threads);
  }

  // A forked child has none of the threads, and may have inherited a held lock.
  ~PinnedLookahead() {
    if (num_forks != fork_guard().num_forks) static_cast<void>(self.release());
  }

  u32 num_forks = fork_guard().num_forks;
  std::shared_ptr<Engine> engine;
  Matrix masks;
  std::unique_ptr<Matrix> tokens;
  std::unique_ptr<Lookahead> self;
};

nb::tuple take_news(PinnedLookahead& pinned) {
  const Lookahead::News news = pinned.self->take_news();
  nb::list outcomes;
  for (const auto& [slot, outcome] : news.outcomes) {
    outcomes.append(nb::make_tuple(
        slot, outcome.forced, outcome.has_stopped, outcome.must_stop,
        outcome.completion ? nb::object(pieces_of(*outcome.completion)) : nb::none(), outcome.failure));
  }
  return nb::make_tuple(outcomes, news.late);
}

void bind_lookahead(nb::module_& module) {
  using Self = PinnedLookahead&;
  nb::class_<PinnedLookahead>(module, "Lookahead")
      .def(nb::init<const Handle<Engine>&, nb::handle, u32>())
      .def("open",
           [](Self pinned, const Cursor& matcher, bool jumps, bool completes) {
             if (&matcher.tokens != &pinned.engine->tokens()) {
               throw std::invalid_argument("the matcher is for another vocabulary");
             }
             return pinned.self->open(matcher.self, jumps, completes);
           })
      .def("branch", [](Self pinned, u32 slot) { return pinned.self->branch(slot); })
      .def("close", [](Self pinned, u32 slot) { pinned.self->close(slot); })
      .def(
          "submit",
          [](Self pinned, const std::vector<u32>& slots, const std::vector<int>& sources, nb::handle tokens) {
            auto held = std::make_unique<Matrix>(tokens, "tokens", false);
            if (held->item_size() != 8) throw nb::type_error("the tokens must have dtype int64");
            pinned.self->submit(slots, sources, {held->row<const std::int64_t>(0), held->num_columns()});
            pinned.tokens = std::move(held);
          })
      .def("start", [](Self pinned) { pinned.self->start(); })
      .def("wait",
           [](Self pinned, Lookahead::Goal goal, std::int64_t patience_ns) {
             std::vector<Lookahead::Uncut> uncut;
             without_gil([&] { uncut = pinned.self->wait(goal, patience_ns); });
             nb::list texts;
             for (const auto& [slot, context, text] : uncut) {
               texts.append(nb::make_tuple(slot, nb::bytes(context.data(), context.size()),
                                           nb::bytes(text.data(), text.size())));
             }
             return texts;
           })
      .def("resume",
           [](Self pinned, const std::vector<std::pair<u32, std::vector<u32>>>& cuts) {
             pinned.self->resume(cuts);
           })
      .def("take_news", take_news)
      .def("take_spans", [](Self pinned) { return listed(pinned.self->take_spans()); });

  nb::enum_<Lookahead::Goal>(module, "Goal")
      .value("TEXTS", Lookahead::Goal::Texts)
      .value("MASKS", Lookahead::Goal::Masks)
      .value("A_LATE_ROW", Lookahead::Goal::ALateRow);
}

}  // namespace
}  // namespace maskahead

NB_MODULE(_core, module) {
  using namespace maskahead;
  nb::set_leak_warnings(false);  // caches and daemon threads rightly hold objects until exit
  fork_guard();
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const MatcherFailure& failure) {
      PyErr_SetString(project_error("MatcherError").ptr(), failure.what());
    }
  });

  nb::class_<Handle<Engine>>(module, "Engine")
      .def(nb::new_(&make_engine))
      .def("accepts", terminal_accepts, "code"_a, "low"_a, "high"_a, "text"_a.none())
      .def("num_bytes", [](const Handle<Engine>& self) { return self->num_bytes(); });

  nb::class_<Handle<CompiledGrammar>>(module, "CompiledGrammar")
      .def(nb::new_(&make_grammar))
      .def("matcher", [](const Handle<CompiledGrammar>& self, const nb::tuple& stop_tokens) {
        std::vector<u32> stops;
        for (const nb::handle token : stop_tokens) stops.push_back(token_id(token, self->engine().tokens()));
        return Cursor{compiling(self->engine(),
                                [&] { return std::make_shared<Matcher>(self.self, std::move(stops)); })};
      });

  bind_matcher(module);
  bind_pool(module);
  bind_lookahead(module);
  module.def("apply_mask", apply_rows, "logits"_a, "mask"_a.none(), "fill"_a, "rows"_a.none());
}
