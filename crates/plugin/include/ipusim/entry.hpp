// Follows a user's file, once `IpusimCodelet` names one of its classes.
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
    new (memory) Codelet{};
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

extern "C" {
// The reader of debug information starts from here.
IpusimCodelet *ipusim_probe;

int ipusim_kind() { return ipusim::kindOf<IpusimCodelet>(); }

// Runs the default initialisers, and tells whether it cleared the other fields.
int ipusim_defaults(void *memory) { return ipusim::setDefaults<IpusimCodelet>(memory); }

bool ipusim_compute(void *__restrict vertex, unsigned worker) {
  return ipusim::compute(static_cast<IpusimCodelet *>(vertex), worker);
}
}
