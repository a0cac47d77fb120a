// Targets and devices, whose figures all come from the server's machines.
#include "server.hpp"

#include <mutex>

namespace poplar {
namespace detail {

string Machine::settings(const std::map<string, string> &further) const {
  std::map<string, string> all = further;
  all.insert(changes.begin(), changes.end());
  vector<string> entries;
  for (const auto &change : all)
    entries.push_back(quote(change.first) + ":" + quote(change.second));
  return "\"machine\":" + quote(name) + ",\"set\":{" + joined(entries) + "}";
}

const Machine &Access::machine(const Target &target) {
  if (!target.machine)
    fail<invalid_machine_model>(
        "bad-value",
        "the target is empty: take it from a device of a `DeviceManager` or an `IPUModel`");
  return *target.machine;
}

Target Access::target(std::shared_ptr<const Machine> machine, TargetType type) {
  Target target;
  target.machine = machine;
  target.type = type;
  return narrowed(target, machine->keys["ipus"].count(), machine->keys["tiles_per_ipu"].count());
}

Target Access::narrowed(Target target, unsigned ipus, unsigned tilesPerIpu) {
  target.ipus = ipus;
  target.tilesPerIpu = tilesPerIpu;
  return target;
}

Device Access::device(const Target &target, unsigned id) {
  Device device;
  device.target = target;
  device.id = id;
  return device;
}

namespace {

const unsigned DEVICE_IPUS[] = {1, 2, 4, 8, 16, 32, 64};

Target targetOf(const string &name, const std::map<string, string> &changes, TargetType type) {
  static auto &lock = *new std::mutex;
  static auto &known = *new std::map<string, std::shared_ptr<const Machine>>;
  std::lock_guard<std::mutex> held(lock);
  Machine machine{name, changes, {}, 0};
  auto &found = known[machine.settings()];
  if (!found) {
    machine.keys =
        Server().ask("open", "{\"settings\":{" + machine.settings() + "}}").json["machine"];
    machine.workers = machine.keys["workers"].count();
    found = std::make_shared<const Machine>(machine);
  }
  return Access::target(found, type);
}

string setting(const char *variable, const char *otherwise) {
  const char *const value = std::getenv(variable);
  return value && *value ? value : otherwise;
}

string offeredMachine() { return setting("IPUSIM_MACHINE", "gc200"); }

// From the name of an architecture or of a system.
string machineOf(string name) {
  const string given = name;
  for (char &symbol : name)
    symbol = char(std::tolower(static_cast<unsigned char>(symbol)));
  if (name == "ipu1" || name == "c2")
    return "gc2";
  if (name == "ipu21" || name == "c600")
    return "c600";
  if (name.find("bow") == 0)
    return "bow";
  if (name == "ipu2" || name.find("pod") != string::npos || name.find("m2000") != string::npos)
    return "gc200";
  fail<invalid_machine_model>("unknown-name", "unknown IPU or system `" + given +
                                                  "`: expected ipu1, ipu2 or ipu21");
}

unsigned key(const Target &target, const char *name) {
  return Access::machine(target).keys[name].count();
}

} // namespace
} // namespace detail

using namespace detail;

string toString(TargetType type) {
  return type == TargetType::IPU ? "IPU" : type == TargetType::CPU ? "CPU" : "IPU_MODEL";
}
string versionString() { return "3.4.0 (ipusim " IPUSIM_VERSION ")"; }
string packageHash() { return "ipusim"; }

Target Target::createIPUTarget(unsigned numIPUs, StringRef system, const OptionFlags &options) {
  ignore(options, "a target");
  return targetOf(machineOf(system), {{"ipus", to_string(numIPUs)}}, TargetType::IPU);
}

Target Target::createIPUTarget(unsigned numIPUs, unsigned tilesPerIPU, StringRef system,
                               const OptionFlags &options) {
  return createIPUTarget(numIPUs, system, options).createVirtualTarget(numIPUs, tilesPerIPU);
}

Target Target::createCPUTarget(bool, unsigned numIPUs) {
  const string memory = to_string(1u << 31);
  return targetOf("gc200",
                  {{"ipus", to_string(numIPUs)},
                   {"tiles_per_ipu", "1"},
                   {"workers", "1"},
                   {"bytes_per_tile", memory}},
                  TargetType::CPU);
}

Target Target::createVirtualTarget(unsigned numIPUs, unsigned tilesPerIPU) const {
  auto changes = Access::machine(*this).changes;
  if (tilesPerIPU > tilesPerIpu)
    fail<invalid_machine_model>("bad-value",
                                "a virtual target has at most " + to_string(tilesPerIpu) +
                                    " tiles on each IPU, not " + to_string(tilesPerIPU));
  changes["ipus"] = to_string(numIPUs);
  changes["tiles_per_ipu"] = to_string(tilesPerIPU);
  return targetOf(machine->name, changes, type);
}

StringRef Target::getTargetArchString() const {
  const string name = Access::machine(*this).keys["name"].text();
  return type == TargetType::CPU ? "cpu"
         : name == "gc2"         ? "ipu1"
         : name == "c600"        ? "ipu21"
                                 : "ipu2";
}

StringRef Target::getTargetSystemString() const { return Access::machine(*this).name; }
unsigned Target::getNumWorkerContexts() const { return Access::machine(*this).workers; }
unsigned Target::getBytesPerTile() const { return key(*this, "bytes_per_tile"); }
double Target::getTileClockFrequency() const {
  return Access::machine(*this).keys["clock_hz"].number();
}
unsigned Target::getExchangeBytesPerCycle() const { return key(*this, "exchange_bytes_per_cycle"); }
unsigned Target::getTilesPerSharedExchangeBus() const { return key(*this, "tiles_per_bus"); }
unsigned Target::getGlobalSyncCycles() const { return key(*this, "global_sync_cycles"); }
unsigned Target::getNumStrideBits() const { return key(*this, "stride_bits"); }
size_t Target::getAtomicStoreGranularity() const { return key(*this, "atomic_store_bytes"); }
unsigned Target::getInterleavedMemoryElementIndex() const {
  return key(*this, "plain_memory_banks");
}
unsigned Target::getFp16InFp16OutConvUnitsPerTile() const {
  return key(*this, "amp_units_f16_f16");
}
unsigned Target::getFp16InFp32OutConvUnitsPerTile() const {
  return key(*this, "amp_units_f16_f32");
}
unsigned Target::getFp32InFp32OutConvUnitsPerTile() const {
  return key(*this, "amp_units_f32_f32");
}
unsigned Target::getRptCountMax() const {
  return getTargetArchString() == "ipu21" ? 0xFFFF : 0xFFF;
}
size_t Target::getTypeSize(const Type &type) const { return sizeOf(type); }

bool Target::operator==(const Target &other) const {
  const bool isSame =
      machine == other.machine ||
      (machine && other.machine && machine->keys.raw() == other.machine->keys.raw());
  return isSame && type == other.type && ipus == other.ipus && tilesPerIpu == other.tilesPerIpu;
}

Device Device::createCPUDevice(unsigned numIPUs) {
  return Access::device(Target::createCPUTarget(false, numIPUs), 0);
}

Device Device::createVirtualDevice(unsigned tilesPerIPU) const {
  return Access::device(target.createVirtualTarget(target.getNumIPUs(), tilesPerIPU), id);
}

vector<unsigned> Device::getDriverIDs() const {
  vector<unsigned> ids(target.getNumIPUs());
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

size_t DeviceManager::getNumDevices() const { return sizeof DEVICE_IPUS / sizeof *DEVICE_IPUS; }

Device DeviceManager::getDevice(unsigned id, const OptionFlags &options) const {
  ignore(options, "a device");
  if (id >= getNumDevices())
    fail("bad-value", "there is no device " + to_string(id) + ": the devices are 0 to " +
                          to_string(getNumDevices() - 1));
  return Access::device(
      targetOf(offeredMachine(), {{"ipus", to_string(DEVICE_IPUS[id])}}, TargetType::IPU), id);
}

vector<Device> DeviceManager::getDevices(const OptionFlags &options) const {
  vector<Device> all;
  while (all.size() < getNumDevices())
    all.push_back(getDevice(all.size(), options));
  return all;
}

vector<Device> DeviceManager::getDevices(TargetType type, unsigned numIPUs,
                                         const OptionFlags &options) const {
  for (unsigned id = 0; id < getNumDevices(); ++id)
    if (type == TargetType::IPU && DEVICE_IPUS[id] == numIPUs)
      return {getDevice(id, options)};
  return {};
}

IPUModel::IPUModel(const char *version)
    : IPUVersion(version ? version : setting("IPUSIM_MODEL", "ipu2")), numIPUs(1) {
  const Target plain = targetOf(machineOf(IPUVersion), {}, TargetType::IPU_MODEL);
  tilesPerIPU = plain.getTilesPerIPU();
  tilesPerSuperTile = key(plain, "tiles_per_island");
  numWorkerContexts = plain.getNumWorkerContexts();
  memoryBytesPerTile = plain.getBytesPerTile();
  tileClockFrequency = plain.getTileClockFrequency();
  exchangeBytesPerCycle = plain.getExchangeBytesPerCycle();
  globalSyncCycles = plain.getGlobalSyncCycles();
  atomicStoreGranularity = plain.getAtomicStoreGranularity();
}

Device IPUModel::createDevice(const OptionFlags &options, bool, unsigned id) const {
  ignore(options, "a device");
  const string name = machineOf(IPUVersion);
  const Json plain = Access::machine(targetOf(name, {}, TargetType::IPU_MODEL)).keys;
  std::map<string, string> changes;
  const auto set = [&](const char *key, double value) {
    if (plain[key].number() != value)
      changes[key] = spelt(value);
  };
  set("ipus", numIPUs);
  set("tiles_per_ipu", tilesPerIPU);
  set("tiles_per_island", tilesPerSuperTile);
  set("workers", numWorkerContexts);
  set("bytes_per_tile", memoryBytesPerTile);
  set("clock_hz", tileClockFrequency);
  set("exchange_bytes_per_cycle", exchangeBytesPerCycle);
  set("global_sync_cycles", globalSyncCycles);
  set("atomic_store_bytes", atomicStoreGranularity);
  if (relativeSyncDelay == RelativeSyncDelayType::NO_DELAY ||
      minIPUSyncDelay > plain["sync_cycles"].count())
    set("sync_cycles", minIPUSyncDelay);
  return Access::device(targetOf(name, changes, TargetType::IPU_MODEL), id);
}

} // namespace poplar
