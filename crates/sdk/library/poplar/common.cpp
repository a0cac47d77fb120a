// Errors, options, JSON, and elements as bytes.
#include "common.hpp"

#include <cmath>
#include <cstdio>
#include <istream>
#include <locale.h>
#include <mutex>
#include <popfloat/experimental/CastToHalf.hpp>
#include <set>

namespace poplar {
namespace detail {

void refuse(const string &what) {
  fail<unsupported>("unsupported", "ipusim does not support " + what);
}

static bool isNew(const string &text) {
  // These outlive the program's own statics, whose destructors may warn.
  static auto &lock = *new std::mutex;
  static auto &seen = *new std::set<string>;
  std::lock_guard<std::mutex> held(lock);
  return seen.insert(text).second;
}

void showOnce(const string &text) {
  if (!text.empty() && isNew(text))
    std::fputs(text.c_str(), stderr);
}

void warn(const string &message) { showOnce("warning: " + message + "\n"); }

Options::~Options() {
  string ignored;
  for (const auto &flag : flags)
    if (!std::count(taken.begin(), taken.end(), flag.first) && isNew(owner + "\n" + flag.first))
      ignored += (ignored.empty() ? "`" : ", `") + flag.first + "`";
  if (!ignored.empty())
    warn("ipusim ignores these options of " + owner + ": " + ignored);
}

bool Options::has(const char *name) const {
  return std::any_of(flags.begin(), flags.end(),
                     [&](const OptionFlags::OptionFlag &flag) { return flag.first == name; });
}

string Options::text(const char *name, const string &otherwise) {
  taken.push_back(name);
  return has(name) ? flags.at(name).cloneAsString() : otherwise;
}

bool Options::flag(const char *name, bool otherwise) {
  const string given = text(name, otherwise ? "true" : "false");
  if (given != "true" && given != "false")
    fail<invalid_option>("bad-value",
                         "the option `" + string(name) + "` is true or false, not `" + given + "`");
  return given == "true";
}

double Options::number(const char *name, double otherwise) {
  const string given = text(name);
  if (has(name) && !parseNumber(given, otherwise))
    fail<invalid_option>("bad-value",
                         "the option `" + string(name) + "` is a number, not `" + given + "`");
  return otherwise;
}

void ignore(const OptionFlags &flags, const string &owner) { Options unread(flags, owner); }

namespace {

[[noreturn]] void badJson() { fail<parse_error>("syntax", "invalid JSON"); }

void skipSpaces(const char *&place) { place += std::strspn(place, " \t\r\n"); }

void skipText(const char *&place) {
  for (++place; *place != '"'; place += *place == '\\' ? 2 : 1)
    if (!place[0] || !place[1])
      badJson();
  ++place;
}

bool eat(const char *&place, char symbol) {
  skipSpaces(place);
  return *place == symbol && ++place;
}

void appendUtf8(string &text, unsigned long code) {
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += char((more ? 0xFF80 >> more : 0) | code >> 6 * more);
  for (int left = more - 1; left >= 0; --left)
    text += char(0x80 | (code >> 6 * left & 0x3F));
}

struct PlainLocale {
  PlainLocale() {
    static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
    before = uselocale(plain);
  }
  ~PlainLocale() { uselocale(before); }
  locale_t before;
};

} // namespace

Json::Json(string text) : whole(std::make_shared<const string>(std::move(text))) {
  const char *place = whole->c_str();
  *this = valueAt(place);
  skipSpaces(place);
  if (*place)
    badJson();
}

Json Json::valueAt(const char *&place) const {
  Json value = *this;
  skipSpaces(place);
  value.begin = place;
  for (size_t depth = 0;;) {
    if (*place == '"')
      skipText(place);
    else if (*place == '[' || *place == '{')
      ++depth, ++place;
    else if (depth == 0)
      place += std::strcspn(place, ",:]} \t\r\n");
    else if (*place == ']' || *place == '}')
      --depth, ++place;
    else if (!*place++)
      badJson();
    if (depth == 0)
      break;
  }
  value.end = place;
  if (value.begin == value.end)
    badJson();
  return value;
}

void Json::eachItem(const std::function<void(const Json &)> &visit) const {
  const char *place = begin;
  if (isNull() || !eat(place, '[') || eat(place, ']'))
    return;
  do
    visit(valueAt(place));
  while (eat(place, ','));
}

void Json::eachEntry(const std::function<void(const string &, const Json &)> &visit) const {
  const char *place = begin;
  if (isNull())
    return;
  if (!eat(place, '{'))
    badJson();
  if (eat(place, '}'))
    return;
  do {
    const Json key = valueAt(place);
    if (!key.isText() || !eat(place, ':'))
      badJson();
    visit(key.text(), valueAt(place));
  } while (eat(place, ','));
  if (!eat(place, '}'))
    badJson();
}

Json Json::operator[](const char *key) const {
  Json found;
  eachEntry([&](const string &name, const Json &value) {
    if (name == key)
      found = value;
  });
  return found;
}

string Json::text() const {
  string text;
  if (!isText())
    return text;
  const char *const last = end - 1;
  const auto hex = [&](const char *digits) {
    return std::strtoul(string(digits, std::min(digits + 4, last)).c_str(), nullptr, 16);
  };
  for (const char *place = begin + 1; place < last; ++place) {
    if (*place != '\\') {
      text += *place;
    } else if (*++place != 'u') {
      const char *const letters = "bfnrt", *const letter = std::strchr(letters, *place);
      text += letter ? "\b\f\n\r\t"[letter - letters] : *place;
    } else {
      unsigned long code = hex(place + 1);
      place += 4;
      if (code >> 10 == 0xD800 >> 10 && last - place > 6) {
        code = 0x10000 + ((code & 0x3FF) << 10 | (hex(place + 3) & 0x3FF));
        place += 6;
      }
      appendUtf8(text, code);
    }
  }
  return text;
}

double Json::number() const {
  double value = 0;
  parseNumber(raw(), value);
  return value;
}

std::uint64_t Json::count() const { return isNull() ? 0 : std::strtoull(begin, nullptr, 10); }

Shape Json::counts() const {
  Shape all;
  eachItem([&](const Json &item) { all.push_back(item.count()); });
  return all;
}

string quote(const string &text) {
  string quoted = "\"";
  quoted.reserve(text.size() + 2);
  for (unsigned char symbol : text) {
    if (symbol < ' ')
      quoted += string("\\u00") + char('0' + symbol / 16) + "0123456789abcdef"[symbol % 16];
    else
      (symbol == '"' || symbol == '\\' ? quoted += '\\' : quoted) += char(symbol);
  }
  return quoted += '"';
}

string formatted(const char *format, int precision, double value) {
  PlainLocale plain;
  char text[512];
  std::snprintf(text, sizeof text, format, precision, value);
  return text;
}

bool parseNumber(const string &text, double &value) {
  PlainLocale plain;
  char *end;
  value = std::strtod(text.c_str(), &end);
  return !text.empty() && !*end;
}

string spelt(double value) {
  if (value == 0 && std::signbit(value))
    return "-0.0";
  return std::isnan(value) ? "nan" : formatted("%.*g", 17, value);
}

string jsonNumber(double value) {
  return std::isfinite(value) ? spelt(value) : quote(spelt(value));
}

string joined(const vector<string> &items) {
  string text;
  for (const string &item : items)
    (&item == items.data() ? text : text += ',') += item;
  return text;
}

string jsonList(const vector<string> &items) { return "[" + joined(items) + "]"; }

size_t product(const Shape &shape) {
  size_t count = 1;
  for (size_t size : shape)
    if (__builtin_mul_overflow(count, size, &count))
      fail<tensor_creation_error>("limit", "the shape " + listOf(shape) + " has too many elements");
  return count;
}

namespace {

// In the order of `Type::Id`.
const struct {
  const char *spelling, *name;
  size_t size;
} TYPES[] = {
    {"bool", "bool", 1},         {"char", "i8", 1},          {"signed char", "i8", 1},
    {"unsigned char", "u8", 1},  {"short", "i16", 2},        {"unsigned short", "u16", 2},
    {"int", "i32", 4},           {"unsigned int", "u32", 4}, {"long", "i32", 4},
    {"unsigned long", "u32", 4}, {"long long", nullptr, 8},  {"unsigned long long", nullptr, 8},
    {"quarter", nullptr, 1},     {"half", "f16", 2},         {"float", "f32", 4},
};

template <class T> T bitsAs(const void *from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// To nearest even. Past the range it is infinite.
std::uint16_t toHalf(double value) {
  const unsigned sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value) || std::fabs(value) >= 65520)
    return sign | (std::isnan(value) ? 0x7E00 : 0x7C00);
  // A significand that rounds up to 2048 carries into the exponent.
  const int exponent = std::max(value == 0 ? -14 : std::ilogb(value), -14);
  return sign | (((exponent + 14) << 10) +
                 unsigned(std::nearbyint(std::ldexp(std::fabs(value), 10 - exponent))));
}

double fromHalf(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size =
      exponent == 31 ? (fraction ? NAN : INFINITY)
                     : std::ldexp(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
  return bits >> 15 ? -size : size;
}

} // namespace

const char *nameOf(Type type) {
  if (!TYPES[int(type.id)].name)
    refuse((isPaired(type) ? "ops on" : "elements of") + (" the type `" + type.toString() + "`"));
  return TYPES[int(type.id)].name;
}

const char *keyOf(Type type) {
  return isPaired(type) ? TYPES[int(type.id)].spelling : nameOf(type);
}
bool areAlike(Type first, Type second) { return std::strcmp(keyOf(first), keyOf(second)) == 0; }

Type typeNamed(const string &key) {
  for (Type type : {FLOAT, HALF, INT, UNSIGNED_INT, SHORT, UNSIGNED_SHORT, CHAR, UNSIGNED_CHAR,
                    BOOL, LONGLONG, UNSIGNED_LONGLONG})
    if (key == keyOf(type))
      return type;
  refuse("elements of the type `" + key + "` in a Poplar program");
}

bool isPaired(Type type) { return type == LONGLONG || type == UNSIGNED_LONGLONG; }
const char *storedName(Type type) { return nameOf(isPaired(type) ? UNSIGNED_INT : type); }

Shape storedShape(Type type, Shape shape) {
  if (isPaired(type))
    shape.push_back(2);
  return shape;
}

size_t sizeOf(Type type) { return TYPES[int(type.id)].size; }

void store(Type type, Number value, void *to) {
  std::uint64_t bits = value.bits;
  if (type == FLOAT) {
    const float single = float(value.value);
    bits = bitsAs<std::uint32_t>(&single);
  } else if (type == HALF) {
    bits = toHalf(value.value);
  } else if (type == BOOL) {
    bits = value.value != 0;
  } else if (!value.isInteger) {
    const double size = std::fabs(value.value);
    bits = size < std::ldexp(1, 64) ? std::uint64_t(size) : 0;
    bits = value.value < 0 ? -bits : bits;
  }
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low bytes must come first");
  std::memcpy(to, &bits, sizeOf(type));
}

double load(Type type, const void *from) {
  if (type.isFloatingPoint())
    return type == FLOAT ? bitsAs<float>(from) : fromHalf(bitsAs<std::uint16_t>(from));
  if (isPaired(type))
    return type == LONGLONG ? double(bitsAs<long long>(from)) : bitsAs<unsigned long long>(from);
  std::uint32_t bits = 0;
  std::memcpy(&bits, from, sizeOf(type));
  const double half = std::ldexp(1, 8 * int(sizeOf(type)) - 1);
  return nameOf(type)[0] == 'i' && bits >= half ? bits - 2 * half : bits;
}

double converted(Type type, Number value) {
  char bytes[8] = {};
  nameOf(type);
  store(type, value, bytes);
  return load(type, bytes);
}

} // namespace detail

using namespace detail;

StringRef Type::toString() const { return TYPES[int(id)].spelling; }

std::ostream &operator<<(std::ostream &out, const StringRef &text) {
  return out << text.cloneAsString();
}
std::ostream &operator<<(std::ostream &out, const Type &type) { return out << type.toString(); }
std::ostream &operator<<(std::ostream &out, const Interval &interval) {
  return out << '[' << interval.begin() << ',' << interval.end() << ')';
}

DebugContext::DebugContext(const DebugContext &outer, const string &name) : DebugContext(outer) {
  path += (path.empty() || name.empty() ? "" : "/") + name;
}

void serializeToJSON(std::ostream &out, const ProfileValue &value, bool) { out << value.json; }

OptionFlags::OptionFlags(initializer_list flags) { set(flags); }

void OptionFlags::set(initializer_list given) {
  for (const OptionFlag &flag : given)
    set(flag.first, flag.second);
}

void OptionFlags::set(StringRef option, StringRef value) {
  const auto place = std::lower_bound(flags.begin(), flags.end(), OptionFlag(option, ""));
  if (place != flags.end() && place->first == option)
    place->second = value.cloneAsString();
  else
    flags.emplace(place, option, value);
}

StringRef OptionFlags::at(StringRef option) const {
  for (const OptionFlag &flag : flags)
    if (flag.first == option)
      return flag.second;
  fail<invalid_option>("unknown-name", "the option `" + option + "` is not set");
}

void OptionFlags::clear() { flags.clear(); }
bool OptionFlags::operator==(const OptionFlags &other) const { return flags == other.flags; }

void readJSON(StringRef json, OptionFlags &flags) {
  Json(json).eachEntry([&](const string &name, const Json &value) {
    flags.set(name, value.isText() ? value.text() : value.raw());
  });
}

void readJSON(std::istream &json, OptionFlags &flags) {
  string text;
  std::getline(json, text, '\0');
  readJSON(text, flags);
}

std::ostream &operator<<(std::ostream &out, const OptionFlags &flags) {
  vector<string> entries;
  for (const auto &flag : flags)
    entries.push_back(quote(flag.first) + ":" + quote(flag.second));
  return out << '{' << joined(entries) << '}';
}

template <class T> static void toHalves(const T *from, void *to, size_t count) {
  for (size_t index = 0; index < count; ++index)
    store(HALF, from[index], static_cast<char *>(to) + 2 * index);
}

template <class T> static void fromHalves(const void *from, T *to, size_t count) {
  for (size_t index = 0; index < count; ++index)
    to[index] = T(load(HALF, static_cast<const char *>(from) + 2 * index));
}

void copyFloatToDeviceHalf(const Target &, const float *from, void *to, size_t count) {
  toHalves(from, to, count);
}
void copyDoubleToDeviceHalf(const Target &, const double *from, void *to, size_t count) {
  toHalves(from, to, count);
}
void copyDeviceHalfToFloat(const Target &, const void *from, float *to, size_t count) {
  fromHalves(from, to, count);
}
void copyDeviceHalfToDouble(const Target &, const void *from, double *to, size_t count) {
  fromHalves(from, to, count);
}

} // namespace poplar

std::uint16_t popfloat::experimental::singleToHalf(float value, bool nanOnOverflow) {
  const bool isPast = std::fabs(value) >= 65520;
  return poplar::detail::toHalf(!isPast         ? value
                                : nanOnOverflow ? NAN
                                                : std::copysign(65504.0f, value));
}

float popfloat::experimental::halfToSingle(std::uint16_t bits) {
  return float(poplar::detail::fromHalf(bits));
}
