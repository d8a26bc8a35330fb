// Values on their way between Python and the core. What reaches the core has been checked.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "runtime/matcher.hpp"

namespace maskahead {

namespace nb = nanobind;
using namespace nb::literals;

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

inline std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

// Takes NumPy integers and one-element tensors too. Saturates, so that range checks catch what is huge.
inline Py_ssize_t integer(nb::handle value) {
  const Py_ssize_t number = PyNumber_AsSsize_t(value.ptr(), nullptr);
  if (number == -1 && PyErr_Occurred()) throw nb::python_error();
  return number;
}

inline u32 token_id(nb::handle value, const TokenTable& tokens) {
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

inline nb::list pieces_of(const std::vector<u32>& completion) {
  nb::list pieces;
  std::string text;
  const auto flush = [&] {
    if (!text.empty()) pieces.append(nb::bytes(text.data(), text.size()));
    text.clear();
  };
  for (const u32 symbol : completion) {
    if (symbol < 256) {
      text += static_cast<char>(symbol);
    } else {
      flush();
      pieces.append(symbol - 256);
    }
  }
  flush();
  return pieces;
}

}  // namespace maskahead
