// What mistakes throw. The text of each is one of ipusim's diagnostics.
#pragma once

#include <stdexcept>
#include <string>

namespace poplar {

struct poplar_error : std::runtime_error {
  // The name of its class.
  std::string type = "poplar_error";
  explicit poplar_error(const std::string &text) : std::runtime_error(text) {}
  explicit poplar_error(const char *text) : std::runtime_error(text) {}
};

#define IPUSIM_ERROR(Name, Base)                                                                   \
  struct Name : Base {                                                                             \
    explicit Name(const std::string &text) : Base(text) { type = #Name; }                          \
  };
// Something of Poplar's that ipusim does not do.
IPUSIM_ERROR(unsupported, poplar_error)
IPUSIM_ERROR(control_program_error, poplar_error)
IPUSIM_ERROR(file_load_error, poplar_error)
IPUSIM_ERROR(graph_connection_error, poplar_error)
IPUSIM_ERROR(graph_memory_allocation_error, poplar_error)
IPUSIM_ERROR(graph_object_creation_error, poplar_error)
IPUSIM_ERROR(graph_object_load_error, poplar_error)
IPUSIM_ERROR(graph_program_compilation_error, poplar_error)
IPUSIM_ERROR(index_error, poplar_error)
IPUSIM_ERROR(invalid_machine_model, poplar_error)
IPUSIM_ERROR(invalid_option, poplar_error)
IPUSIM_ERROR(invalid_tile_mapping, poplar_error)
IPUSIM_ERROR(link_error, poplar_error)
IPUSIM_ERROR(missing_perf_estimate, poplar_error)
IPUSIM_ERROR(no_size_specified, poplar_error)
IPUSIM_ERROR(parse_error, poplar_error)
IPUSIM_ERROR(profiling_disabled, poplar_error)
IPUSIM_ERROR(runtime_error, poplar_error)
IPUSIM_ERROR(application_runtime_error, runtime_error)
IPUSIM_ERROR(system_runtime_error, runtime_error)
IPUSIM_ERROR(recoverable_runtime_error, system_runtime_error)
IPUSIM_ERROR(unrecoverable_runtime_error, system_runtime_error)
IPUSIM_ERROR(unknown_runtime_error, system_runtime_error)
IPUSIM_ERROR(stream_connection_error, poplar_error)
IPUSIM_ERROR(stream_memory_allocation_error, poplar_error)
IPUSIM_ERROR(tensor_creation_error, poplar_error)
IPUSIM_ERROR(tensor_io_state_error, poplar_error)
IPUSIM_ERROR(type_error, poplar_error)
IPUSIM_ERROR(unknown_field, poplar_error)
IPUSIM_ERROR(unknown_vertex_type, poplar_error)

} // namespace poplar

namespace poputil {
IPUSIM_ERROR(poplibs_error, poplar::poplar_error)
}
#undef IPUSIM_ERROR
