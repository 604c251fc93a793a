// An op's arguments are one struct, from which its schema and its unboxing both follow:
//
//   struct Arguments {
//     Reader& in;
//     FA_ARGUMENT(Tensor, boxes);
//     FA_ARGUMENT(double, epsilon, "1e-06");  // with its default, as the schema spells it
//     CodingArguments coding{in};             // a group that several ops share
//   };
//
// Schemas are stored in exported programs, so a released op only gains arguments, at its end.
//
// torch takes about 0.2 us to pass an argument and more for a list. An op with many has a packed
// twin, which takes only tensors, sizes, dtype and device that way. The rest come as bytes that
// fastanchors/_packing.py prepares once: each number as 8, and before a list or a string its
// length, and before an optional value whether it is there.
#pragma once

#include <torch/csrc/stable/library.h>

#include <cstring>

#include "ops/backends.h"
#include "ops/call.h"

#define FA_ARGUMENT(Type, name, ...) Type name = in.read<Type>(#name, "" __VA_ARGS__, false)
// For integers that may be symbolic under torch.compile.
#define FA_SIZE(Type, name, ...) Type name = in.read<Type>(#name, "" __VA_ARGS__, true)

namespace fastanchors {

template <class T>
constexpr bool kIsOptional = false;
template <class T>
constexpr bool kIsOptional<std::optional<T>> = true;
template <class T>
constexpr bool kIsList = false;
template <class T>
constexpr bool kIsList<std::vector<T>> = true;

template <class T>
std::string schema_type(bool symbolic) {
  if constexpr (kIsOptional<T> || kIsList<T>) {
    return schema_type<typename T::value_type>(symbolic) + (kIsList<T> ? "[]" : "?");
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return symbolic ? "SymInt" : "int";
  } else if constexpr (std::is_same_v<T, double>) {
    return "float";
  } else if constexpr (std::is_same_v<T, bool>) {
    return "bool";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "str";
  } else if constexpr (std::is_same_v<T, ScalarType>) {
    return "ScalarType";
  } else if constexpr (std::is_same_v<T, Device>) {
    return "Device";
  } else {
    static_assert(std::is_same_v<T, Tensor>, "no schema type stands for this one");
    return "Tensor";
  }
}

// Whether a packed twin takes the type among its bytes.
template <class T>
constexpr bool is_packed(bool symbolic) {
  if constexpr (kIsOptional<T> || kIsList<T>) {
    return is_packed<typename T::value_type>(symbolic) && !(symbolic && kIsList<T>);
  } else {
    return std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;
  }
}

// Gives an op's arguments one after the other. Without a stack, it writes their schema instead.
class Reader {
 public:
  Reader(StableIValue* stack, bool packed) : stack_(stack), packed_(packed) {
    if (packed) settings_ = from_stack<std::string>("settings", "", false);
  }

  template <class T>
  FA_INLINE T read(const char* name, const char* fallback, bool symbolic) {
    if constexpr (is_packed<T>(false)) {
      if (packed_ && is_packed<T>(symbolic)) return unpack<T>();
    }
    return from_stack<T>(name, packed_ ? "" : fallback, symbolic);
  }

  // Only now may it throw: an argument left on the stack would leak.
  void finish() const {
    require(used_ == settings_.size(), "settings must be this op's packed arguments");
  }

  const std::string& schema() const { return schema_; }

 private:
  template <class T>
  FA_INLINE T from_stack(const char* name, const char* fallback, bool symbolic) {
    if (stack_ != nullptr) return torch::stable::detail::to<T>(*stack_++);
    describe(schema_type<T>(symbolic), name, fallback);
    return T();
  }

  void describe(const std::string& type, const char* name, const char* fallback) {
    schema_ +=
        (schema_.empty() ? "" : ", ") + type + " " + name + (*fallback ? "=" : "") + fallback;
  }

  // Whether `count` items of `size` bytes are left. If not, nothing more is read.
  bool holds(uint64_t count, size_t size) {
    if (used_ > settings_.size() || count > (settings_.size() - used_) / size) used_ = SIZE_MAX;
    return used_ != SIZE_MAX;
  }

  template <class T>
  FA_INLINE T unpack() {
    T value{};
    if constexpr (kIsOptional<T>) {
      if (unpack<bool>()) value = unpack<typename T::value_type>();
    } else if constexpr (std::is_same_v<T, bool>) {
      value = unpack<int64_t>() != 0;
    } else if constexpr (std::is_arithmetic_v<T>) {
      if (holds(1, sizeof value)) copy_to(&value, sizeof value);
    } else if (const uint64_t count = unpack<int64_t>(); count && holds(count, sizeof value[0])) {
      value.resize(count);
      copy_to(value.data(), count * sizeof value[0]);
    }
    return value;
  }

  FA_INLINE void copy_to(void* to, size_t bytes) {
    memcpy(to, settings_.data() + std::exchange(used_, used_ + bytes), bytes);
  }

  StableIValue* stack_;
  const bool packed_;
  std::string schema_, settings_;
  size_t used_ = 0;
};

template <auto function, bool packed>
struct Op;

template <class Result, class Arguments, Result (*function)(const Arguments&), bool packed>
struct Op<function, packed> {
  static std::string schema(const std::string& name, const char* results) {
    Reader reader(nullptr, packed);
    [[maybe_unused]] const Arguments arguments{reader};
    return name + "(" + reader.schema() + ") -> " + results;
  }

  static void run(StableIValue* stack, uint64_t, uint64_t) try {
    Reader reader(stack, packed);
    const Arguments arguments{reader};
    reader.finish();
    const auto push = [&](const auto&... results) {
      ((*stack++ = torch::stable::detail::from(results)), ...);
    };
    if constexpr (std::is_same_v<Result, Tensor>) {
      push(function(arguments));
    } else {
      std::apply(push, function(arguments));
    }
  } catch (...) {
    rethrow_translated();
  }
};

}  // namespace fastanchors

// One implementation serves every device, since only the table of kernels differs.
#define FA_REGISTER(name, results, function, packed)                     \
  STABLE_TORCH_LIBRARY_FRAGMENT(fastanchors, m) {                        \
    m.def(Op<function, packed>::schema(name, results).c_str());          \
  }                                                                      \
  STABLE_TORCH_LIBRARY_IMPL(fastanchors, CompositeExplicitAutograd, m) { \
    m.impl(name, Op<function, packed>::run);                             \
  }

#define FA_REGISTER_OP(name, results, function) FA_REGISTER(name, results, function, false)

// The op, and a private twin with "_" before its name. Derivatives are written in Python, which
// costs a small call much of its time, so calls that need none go to the twin.
#define FA_REGISTER_TWINS(name, results, function) \
  FA_REGISTER_OP(name, results, function) FA_REGISTER_OP("_" name, results, function)
#define FA_REGISTER_PACKED_TWINS(name, results, function) \
  FA_REGISTER_OP(name, results, function) FA_REGISTER("_" name, results, function, true)
