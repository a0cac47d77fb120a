// The names of templated codelets.
#pragma once

#include <poplar/Type.hpp>

namespace poputil {

namespace spelling {
inline std::string of(const std::string &text) { return text; }
inline std::string of(const char *text) { return text; }
inline std::string of(const poplar::Type &type) { return type.toString(); }
inline std::string of(bool value) { return value ? "true" : "false"; }
template <class T, class = typename std::enable_if<std::is_integral<T>::value>::type>
std::string of(T value) {
  return std::to_string(value);
}
} // namespace spelling

// A program specialises this for its own types, such as enums.
template <class T> struct VertexTemplateToString {
  static std::string to_string(const T &value) { return spelling::of(value); }
};

// As in `Name<float,true>`.
template <class... Arguments>
std::string templateVertex(const std::string &name, Arguments... arguments) {
  std::string list;
  for (const std::string &text : std::initializer_list<std::string>{
           VertexTemplateToString<Arguments>::to_string(arguments)...})
    list += (list.empty() ? "" : ",") + text;
  return list.empty() ? name : name + "<" + list + ">";
}

} // namespace poputil
