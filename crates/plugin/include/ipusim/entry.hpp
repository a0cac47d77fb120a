// Follows a user's file. `IPUSIM_ENTRY(n)` exports the class that `IpusimCodelet<n>` names.
#include <new>
#include <type_traits>

#include <poplar/Vertex.hpp>

namespace ipusim {

template <typename Codelet> constexpr int kindOf() {
  constexpr int kind = std::is_base_of_v<poplar::MultiVertex, Codelet>        ? 1
                       : std::is_base_of_v<poplar::SupervisorVertex, Codelet> ? 2
                                                                              : 0;
  static_assert(kind != 0 || std::is_base_of_v<poplar::Vertex, Codelet>,
                "a codelet derives from Vertex, MultiVertex or SupervisorVertex");
  return kind;
}

// Many codelets declare a constructor that has no body, so only aggregates are constructed.
template <typename Codelet> int setDefaults(void *memory) {
  if constexpr (!std::is_aggregate_v<Codelet>) {
    return 0;
  } else if constexpr (std::is_default_constructible_v<Codelet>) {
    new (memory) Codelet;
    return 0;
  } else {
    // g++ takes `new Codelet{}` for a call of the constructor, which a `const` field deletes.
    new (memory) Codelet(Codelet{});
    return 1;
  }
}

// Gives `true` for the `void` of a `compute` that cannot fail, and else its result.
struct Succeeded {
  constexpr operator bool() const { return true; }
  template <typename Result> friend bool operator,(Result result, Succeeded) { return result; }
};

// With `compute` inlined and nothing else pointing at the vertex, its fields stay in registers.
template <typename Codelet>
[[gnu::flatten, gnu::always_inline]] inline bool compute(Codelet *__restrict vertex,
                                                         unsigned worker) {
  if constexpr (kindOf<Codelet>() == 1) {
    return vertex->compute(worker), Succeeded{};
  } else {
    return vertex->compute(), Succeeded{};
  }
}

} // namespace ipusim

// The reader of debug information starts from the probe. `defaults` runs the default initialisers,
// and tells whether it cleared the other fields.
#define IPUSIM_EXPORT extern "C" __attribute__((visibility("default")))
#define IPUSIM_ENTRY(n)                                                                            \
  IPUSIM_EXPORT IpusimCodelet##n *ipusim_probe_##n;                                                \
  IpusimCodelet##n *ipusim_probe_##n;                                                              \
  IPUSIM_EXPORT int ipusim_kind_##n() { return ipusim::kindOf<IpusimCodelet##n>(); }               \
  IPUSIM_EXPORT int ipusim_defaults_##n(void *memory) {                                            \
    return ipusim::setDefaults<IpusimCodelet##n>(memory);                                          \
  }                                                                                                \
  IPUSIM_EXPORT __attribute__((flatten)) bool ipusim_compute_##n(void *__restrict vertex,          \
                                                                 unsigned worker) {                \
    return ipusim::compute(static_cast<IpusimCodelet##n *>(vertex), worker);                       \
  }
