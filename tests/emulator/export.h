// Gives each kernel an entry point for the scheduler, and a description of its parameters.
#pragma once

#include <utility>

#include "intrinsics.h"

namespace simt {

// Mirrored in signature.py. For a pointer, the other fields describe what it points to.
struct Parameter {
  int is_pointer;
  int kind;  // NumPy's letter for it.
  int size, alignment;
};

struct Kernel {
  Entry entry;
  const Parameter* parameters;
  int parameter_count, max_threads;
};

template <typename T>
constexpr Parameter Describe(bool is_pointer = false) {
  if constexpr (std::is_void_v<T>) {
    return {is_pointer, 'V', 0, 1};
  } else if constexpr (std::is_enum_v<T>) {
    return Describe<std::underlying_type_t<T>>(is_pointer);
  } else {
    if (std::is_pointer_v<T> && !is_pointer) {
      return Describe<std::remove_cv_t<std::remove_pointer_t<T>>>(true);
    }
    const char kind = std::is_same_v<T, bool>       ? 'b'
                      : std::is_floating_point_v<T> ? 'f'
                      : std::is_signed_v<T>         ? 'i'
                      : std::is_unsigned_v<T>       ? 'u'
                                                    : 'V';
    return {is_pointer, kind, sizeof(T), alignof(T)};
  }
}

template <auto kFunction>
struct Exported;

template <typename... Types, void (*kFunction)(Types...)>
struct Exported<kFunction> {
  template <size_t... kIndices>
  static void Call(void** arguments, std::index_sequence<kIndices...>) {
    kFunction(*static_cast<Types*>(arguments[kIndices])...);
  }
  static void Enter(void** arguments) { Call(arguments, std::index_sequence_for<Types...>()); }
  static constexpr Parameter kParameters[sizeof...(Types) + 1] = {Describe<Types>()...};
  static constexpr Kernel With(int max_threads = 1024, int /*min_blocks*/ = 0) {
    return {Enter, kParameters, sizeof...(Types), max_threads};
  }
};

}  // namespace simt

// The arguments after the name are those of its __launch_bounds__.
#define SIMT_EXPORT(name, ...)                                                       \
  extern "C" __attribute__((visibility("default"))) const simt::Kernel simt_##name = \
      simt::Exported<name>::With(__VA_ARGS__);
