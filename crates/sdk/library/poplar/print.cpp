// The text of `PrintTensor`.
#include "compiled.hpp"

#include <cmath>

namespace poplar {
namespace detail {
namespace {

using FloatFormat = PrintTensorFmt::FloatFormat;

// Stands for the entries of a dimension that a summary leaves out.
const size_t GAP = SIZE_MAX;

class Printer {
public:
  Printer(Type type, const Shape &shape, const char *data, const PrintTensorFmt &format)
      : type(type), shape(shape), data(data), format(format),
        isSummary(format.summariseThreshold > 0 && product(shape) > format.summariseThreshold) {
    collect(0, 0);
    spell();
  }

  void write(string &text, size_t dim) {
    if (dim == shape.size()) {
      text += string(width - std::min(width, cells[next].size()), ' ') + cells[next];
      ++next;
      return;
    }
    const bool isRow = dim + 1 == shape.size();
    text += format.openBracket;
    bool isFirst = true;
    for (size_t index : shown(dim)) {
      const size_t column = format.maxLineWidth > 0 ? text.size() - (text.rfind('\n') + 1) : 0;
      const bool breaks = !isRow || (!isFirst && format.maxLineWidth > 0 &&
                                     column + width + 2 > format.maxLineWidth);
      if (!isFirst && !(breaks && format.separator == ' '))
        text += format.separator;
      if (breaks)
        text += "\n" + string(dim + 1, ' ');
      if (index == GAP)
        text += "...";
      else
        write(text, dim + 1);
      isFirst = false;
    }
    if (!isRow && !isFirst)
      text += "\n" + string(dim, ' ');
    text += format.closeBracket;
  }

private:
  Shape shown(size_t dim) const {
    Shape indices;
    for (size_t index = 0; index < shape[dim]; ++index) {
      const bool isLeftOut = isSummary && index == format.edgeItems && shape[dim] > 2 * index;
      indices.push_back(isLeftOut ? GAP : index);
      index = isLeftOut ? shape[dim] - index - 1 : index;
    }
    return indices;
  }

  void collect(size_t dim, size_t outer) {
    if (dim == shape.size())
      return elements.push_back(data + outer * sizeOf(type));
    for (size_t index : shown(dim))
      if (index != GAP)
        collect(dim + 1, outer * shape[dim] + index);
  }

  // Floats share one notation, and as in NumPy it is scientific if their sizes are far apart.
  void spell() {
    double least = INFINITY, most = 0;
    for (const char *element : elements) {
      const double size = std::fabs(load(type, element));
      if (std::isfinite(size) && size != 0)
        least = std::min(least, size), most = std::max(most, size);
    }
    const bool isWide = most >= 1e8 || least < 1e-4;
    const bool isScientific = format.floatFormat == FloatFormat::Scientific ||
                              (format.floatFormat == FloatFormat::Auto && isWide);
    const char *const notation = format.floatFormat == FloatFormat::None ? "%.*g"
                                 : isScientific                          ? "%.*e"
                                                                         : "%.*f";
    const int digits =
        std::min(std::max(format.digits, 1u), 100u) - (format.floatFormat != FloatFormat::None);
    for (const char *element : elements) {
      const double value = load(type, element);
      cells.push_back(type == BOOL             ? (value ? "true" : "false")
                      : type.isFloatingPoint() ? formatted(notation, digits, value)
                      : isPaired(type)         ? spellPair(element)
                                               : spelt(value));
      // Only the rows of a table line up.
      width = shape.size() > 1 && format.floatFormat != FloatFormat::None
                  ? std::max(width, cells.back().size())
                  : 0;
    }
  }

  // A double would lose its last digits.
  string spellPair(const char *element) const {
    unsigned long long bits;
    std::memcpy(&bits, element, sizeof bits);
    return type == LONGLONG ? to_string(static_cast<long long>(bits)) : to_string(bits);
  }

  const Type type;
  const Shape &shape;
  const char *const data;
  const PrintTensorFmt &format;
  const bool isSummary;
  vector<const char *> elements;
  vector<string> cells;
  size_t width = 0, next = 0;
};

} // namespace

string printed(const string &title, Type type, const Shape &shape, const char *data,
               const PrintTensorFmt &format) {
  string text = title.empty() ? "" : title + ": ";
  Printer(type, shape, data, format).write(text, 0);
  return text + "\n";
}

} // namespace detail
} // namespace poplar
