#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace dqn {

enum class ElementType : uint8_t { u8, i64, u64, f32, f64 };

template <class T>
constexpr ElementType get_element_type() {
  if constexpr (std::is_same_v<T, float>) {
    return ElementType::f32;
  } else if constexpr (std::is_same_v<T, double>) {
    return ElementType::f64;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return ElementType::i64;
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return ElementType::u64;
  } else {
    static_assert(sizeof(T) == 1, "T must be float, double, int64_t, uint64_t or a 1-byte type");
    return ElementType::u8;
  }
}

// Each component lists its state once, in `void visit(StateVisitor&)`. A saving visitor reads the
// visited memory and a restoring one overwrites it. A visitor may read it after the call returns,
// so the component must own it or pass it to `keep_alive`.
class StateVisitor {
 public:
  virtual ~StateVisitor() = default;

  [[nodiscard]] virtual bool restoring() const { return false; }

  void visit_block(std::string_view name, ElementType element_type, std::span<const int64_t> shape,
                   std::span<std::byte> bytes) {
    on_block(prefix_ + std::string(name), element_type, shape, bytes);
  }

  // Returns the first dimension of block `name`: `current_length` when saving, and the stored
  // length when restoring, so that the component can resize its buffer.
  int64_t visit_length(std::string_view name, int64_t current_length, int64_t row_bytes) {
    return on_length(prefix_ + std::string(name), current_length, row_bytes);
  }

  // Extends the lifetime of a temporary buffer to that of the visitor.
  void keep_alive(std::shared_ptr<void> memory) { retained_buffers_.push_back(std::move(memory)); }

  // Restored values are untrusted file input: validate them before using them as indices.
  void require(bool is_valid, std::string_view name) const {
    if (!is_valid) throw_invalid_state(name, "has an invalid value");
  }

  void require_in_range(std::string_view name, int64_t actual, int64_t low, int64_t high) const {
    if (low <= actual && actual < high) return;
    throw_invalid_state(name, "= " + std::to_string(actual) + " is outside [" +
                                  std::to_string(low) + ", " + std::to_string(high) + ")");
  }

  void visit_count(std::string_view name, int64_t& counter) {
    value(name, counter);
    require_in_range(name, counter, 0, int64_t{1} << 53);
  }

  // An array of indices, each in [low, high).
  void visit_indices(std::string_view name, std::span<int64_t> values, int64_t low, int64_t high) {
    array(name, values);
    if (!restoring()) return;
    for (const int64_t index : values) require_in_range(name, index, low, high);
  }

  template <class T>
  void value(std::string_view name, T& value) {
    visit_block(name, get_element_type<T>(), {}, std::as_writable_bytes(std::span(&value, 1)));
  }

  // A contiguous range whose length is fixed by the configuration.
  template <class Range>
  void array(std::string_view name, Range&& range) {
    const std::span values(range);
    const int64_t size = std::ssize(values);
    visit_block(name, get_element_type<typename decltype(values)::value_type>(), {&size, 1},
                std::as_writable_bytes(values));
  }

  // A vector or string that is resized to the stored length on restore.
  template <class List>
  void list(std::string_view name, List& list) {
    list.resize(visit_length(name, std::ssize(list), sizeof(typename List::value_type)));
    array(name, list);
  }

  // Prefixes the names of blocks with `name` for as long as the result lives.
  [[nodiscard]] auto enter_scope(std::string_view name) {
    struct Scope {
      std::string& prefix;
      size_t outer_size;
      ~Scope() { prefix.resize(outer_size); }
    };
    const size_t outer_size = prefix_.size();
    prefix_.append(name).push_back('.');
    return Scope{prefix_, outer_size};
  }

  // Calls component.visit with "<name>." appended to the key prefix, and returns its result.
  template <class Component>
  auto visit_component(std::string_view name, Component& component) {
    const auto scope = enter_scope(name);
    return component.visit(*this);
  }

 private:
  [[noreturn]] void throw_invalid_state(std::string_view name, const std::string& reason) const {
    throw std::runtime_error("checkpoint tensor '" + prefix_ + std::string(name) + "' " + reason);
  }

  virtual void on_block(const std::string& name, ElementType element_type,
                        std::span<const int64_t> shape, std::span<std::byte> bytes) = 0;
  virtual int64_t on_length(const std::string& /*name*/, int64_t current_length,
                            int64_t /*row_bytes*/) {
    return current_length;
  }

  std::string prefix_;
  std::vector<std::shared_ptr<void>> retained_buffers_;
};

}  // namespace dqn
