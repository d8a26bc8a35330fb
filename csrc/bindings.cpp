// The module, with grammars and matchers. Only this file and those in bindings/ know Python.
//
// They check every argument, so that no call can crash the core.
#include "bindings/arguments.hpp"
#include "bindings/gil.hpp"

namespace maskahead {

void bind_overlap(nb::module_& module);

namespace {

nb::object project_error(const char* name) {
  return nb::module_::import_("maskahead.grammars.errors").attr(name);
}

[[noreturn]] void refuse(const nb::object& error) {
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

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
    return releasing_gil_if_long(work);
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
  if (!compiling(*engine.self, [&] { return grammar->machine()->satisfiable(); })) {
    refuse(project_error("UnsatisfiableError")(
        "the constraint is unsatisfiable: no text that this vocabulary can spell fits it",
        "fix"_a =
            "look for parts that contradict each other, recursion with no way out, or a character or token "
            "that the vocabulary lacks"));
  }
  return {grammar};
}

Cursor make_matcher(const Handle<CompiledGrammar>& grammar, const nb::tuple& stop_tokens, bool first_space) {
  std::vector<u32> stops;
  for (const nb::handle token : stop_tokens) stops.push_back(token_id(token, grammar->engine().tokens()));
  return Cursor{compiling(grammar->engine(), [&] {
    return std::make_shared<Matcher>(grammar.self, std::move(stops), first_space);
  })};
}

// Whether the text, or else any text, fits; and the states that were searched.
std::pair<bool, u64> terminal_accepts(const Handle<Engine>& engine, const nb::bytes& code, u32 low, u32 high,
                                      const std::optional<nb::bytes>& text) {
  const auto lexicon = engine->lexicon();
  const std::string_view regex = view(code), bytes = text ? view(*text) : "";
  u64 num_visits = 0;
  const bool fits = compiling(*engine.self, [&] {
    Position at = lexicon->terminals().start(regex, Spelling::Text, saturate(low), high, num_visits);
    if (!at.state || !text) return at.state != nullptr;
    return std::ranges::all_of(bytes, [&](u8 byte) { return lexicon->terminals().step(at, byte); }) &&
           at.can_end();
  });
  return {fits, num_visits};
}

// Each call on a matcher goes through here, since any of them may have to wait for another thread's.
template <auto method, class... Arguments>
auto call(const Cursor& cursor, Arguments... arguments) {
  return releasing_gil_if_long([&] { return (*cursor.self.*method)(arguments...); });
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
            call<&Matcher::fill_mask>(self, matrix.row<u32>(integer(row)));
          },
          "mask"_a.none(), "row"_a = 0)
      .def(
          "accept",
          [](Self self, nb::handle token) {
            return call<&Matcher::accept>(self, token_id(token, self.tokens));
          },
          "token"_a.none())
      .def("rollback",
           [](Self self, nb::handle num_tokens) {
             const Py_ssize_t count = integer(num_tokens);
             if (count < 0) throw std::invalid_argument("cannot roll back a negative number of tokens");
             call<&Matcher::rollback>(self, count);
           })
      .def("fork", [](Self self) { return Cursor{call<&Matcher::fork>(self)}; })
      .def("is_complete", [](Self self) { return call<&Matcher::is_complete>(self); })
      .def("is_stopped", [](Self self) { return call<&Matcher::is_stopped>(self); })
      .def("num_tokens", [](Self self) { return call<&Matcher::num_tokens>(self); })
      .def("last_tokens",
           [](Self self, std::size_t count) { return call<&Matcher::last_tokens>(self, count); })
      .def("forced_bytes",
           [](Self self) {
             const std::string forced = call<&Matcher::forced_bytes>(self);
             return nb::bytes(forced.data(), forced.size());
           })
      .def("can_span", [](Self self, const nb::bytes& prefix,
                          std::size_t start) { return call<&Matcher::can_span>(self, view(prefix), start); })
      .def("completion", [](Self self) { return pieces_of(call<&Matcher::completion>(self)); });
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
      .def("apart",
           [](const Handle<Engine>& self, u32 more_states) {
             return Handle<Engine>{std::make_shared<Engine>(*self.self, more_states)};
           })
      .def("num_bytes", [](const Handle<Engine>& self) { return self->num_bytes(); });

  nb::class_<Handle<CompiledGrammar>>(module, "CompiledGrammar")
      .def(nb::new_(&make_grammar))
      .def("matcher", make_matcher, "stop_tokens"_a, "first_space"_a = false)
      .def("has_room_for_space", [](const Handle<CompiledGrammar>& self) {
        return compiling(self->engine(), [&] {
          const auto machine = self->machine();
          return machine->start_or_space().tail != machine->start().tail;
        });
      });

  bind_matcher(module);
  bind_overlap(module);
}
