// What overlap/ uses: the pool, the lookahead, and applying a mask.
#include "bindings/arguments.hpp"
#include "bindings/gil.hpp"
#include "runtime/job.hpp"
#include "runtime/lookahead.hpp"
#include "support/kernels.hpp"

namespace maskahead {
namespace {

struct PinnedJob {
  std::unique_ptr<Matrix> mask;
  nb::tuple cursors;
  std::shared_ptr<Job> job;
  void wait() const {
    if (job && !job->finished()) without_gil([shared = job] { shared->wait(); });
  }
  ~PinnedJob() { wait(); }
};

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

nb::list listed(const std::vector<Span>& spans) {
  nb::list list;
  for (const Span& span : spans) list.append(nb::make_tuple(span.thread, span.start_ns, span.end_ns));
  return list;
}

void bind_pool(nb::module_& module) {
  nb::class_<PinnedJob>(module, "Job")
      .def("wait",
           [](const PinnedJob& self) {
             self.wait();
             return self.job->failures();
           })
      .def("spans", [](const PinnedJob& self) { return listed(self.job->spans()); });

  nb::class_<Pool>(module, "Pool")
      .def(nb::init<u32>())
      .def("submit", submit, "matchers"_a, "mask"_a.none(), "tokens"_a.none(), "rows"_a.none())
      .def("prefetch", [](Pool& self, const Cursor& matcher) {
        if (self.num_threads() == 0 || releasing_gil_if_long([&] { return matcher->prepare_mask(false); }))
          return;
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
      .def("keep_core", [](Self pinned) { pinned.self->keep_core(); })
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

void bind_overlap(nb::module_& module) {
  bind_pool(module);
  bind_lookahead(module);
  module.def("apply_mask", apply_rows, "logits"_a, "mask"_a.none(), "fill"_a, "rows"_a.none());
}

}  // namespace maskahead
