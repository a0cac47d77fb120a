// Targets and devices. Every device is a simulated one.
#pragma once

#include <memory>
#include <poplar/OptionFlags.hpp>
#include <poplar/Type.hpp>
#include <poplar/exceptions.hpp>

namespace poplar {

namespace detail {
struct Access;
struct Machine;
} // namespace detail

enum class TargetType { IPU, IPU_MODEL, CPU };
std::string toString(TargetType type);

std::string versionString();
std::string packageHash();

class Target {
public:
  static Target createIPUTarget(unsigned numIPUs, StringRef system, const OptionFlags & = {});
  static Target createIPUTarget(unsigned numIPUs, unsigned tilesPerIPU, StringRef system,
                                const OptionFlags & = {});
  static Target createCPUTarget(bool accurateHalf = false, unsigned numIPUs = 1);
  Target createVirtualTarget(unsigned numIPUs, unsigned tilesPerIPU) const;

  TargetType getTargetType() const { return type; }
  StringRef getTargetArchString() const;
  StringRef getTargetSystemString() const;
  unsigned getNumIPUs() const { return ipus; }
  unsigned getTilesPerIPU() const { return tilesPerIpu; }
  unsigned getNumTiles() const { return ipus * tilesPerIpu; }
  unsigned getNumWorkerContexts() const;
  unsigned getBytesPerTile() const;
  std::uint64_t getMemoryBytes() const { return std::uint64_t(getBytesPerTile()) * getNumTiles(); }
  double getTileClockFrequency() const;
  unsigned getExchangeBytesPerCycle() const;
  unsigned getTilesPerSharedExchangeBus() const;
  unsigned getGlobalSyncCycles() const;
  unsigned getNumStrideBits() const;
  std::size_t getAtomicStoreGranularity() const;
  unsigned getInterleavedMemoryElementIndex() const;
  unsigned getFp16InFp16OutConvUnitsPerTile() const;
  unsigned getFp16InFp32OutConvUnitsPerTile() const;
  unsigned getFp32InFp32OutConvUnitsPerTile() const;
  unsigned getRptCountMax() const;
  unsigned getDataPathWidth() const { return 64; }
  unsigned getMemcpyBytesPerCycle() const { return 8; }
  unsigned getFloatVectorWidth() const { return 2; }
  unsigned getHalfVectorWidth() const { return 4; }
  unsigned getVectorWidth(const Type &type) const { return unsigned(8 / getTypeSize(type)); }
  std::size_t getTypeSize(const Type &type) const;

  bool operator==(const Target &other) const;
  bool operator!=(const Target &other) const { return !(*this == other); }

private:
  friend detail::Access;
  std::shared_ptr<const detail::Machine> machine;
  TargetType type = TargetType::CPU;
  // A virtual or a replicated graph sees less than the machine.
  unsigned ipus = 0, tilesPerIpu = 0;
};

void copyFloatToDeviceHalf(const Target &, const float *from, void *to, std::size_t count);
void copyDoubleToDeviceHalf(const Target &, const double *from, void *to, std::size_t count);
void copyDeviceHalfToFloat(const Target &, const void *from, float *to, std::size_t count);
void copyDeviceHalfToDouble(const Target &, const void *from, double *to, std::size_t count);

class Device {
public:
  static Device createCPUDevice(unsigned numIPUs = 1);
  Device createVirtualDevice(unsigned tilesPerIPU) const;

  const Target &getTarget() const { return target; }
  unsigned getId() const { return id; }
  std::vector<unsigned> getDriverIDs() const;
  bool attach() const { return true; }
  void detach() const {}
  bool supportsRemoteBuffers() const { return true; }
  bool supportsGraphStreaming() const { return true; }

private:
  friend detail::Access;
  Target target;
  unsigned id = 0;
};

// Offers the machine that `IPUSIM_MACHINE` names, with 1, 2, 4, ..., 64 IPUs.
class DeviceManager {
public:
  DeviceManager() {}
  static DeviceManager createDeviceManager() { return DeviceManager(); }

  std::size_t getNumDevices() const;
  Device getDevice(unsigned id, const OptionFlags & = {}) const;
  std::vector<Device> getDevices(const OptionFlags & = {}) const;
  std::vector<Device> getDevices(TargetType type, unsigned numIPUs, const OptionFlags & = {}) const;
};

struct IPUModel {
  enum class RelativeSyncDelayType { AUTO, NO_DELAY };

  // By default it is `$IPUSIM_MODEL`, or else `ipu2`.
  explicit IPUModel(const char *version = nullptr);
  Device createDevice(const OptionFlags & = {}, bool accurateHalf = false, unsigned id = 0) const;

  std::string IPUVersion;
  unsigned numIPUs, tilesPerIPU, tilesPerSuperTile, numWorkerContexts, memoryBytesPerTile;
  double tileClockFrequency;
  unsigned exchangeBytesPerCycle, globalSyncCycles, atomicStoreGranularity;
  // With `NO_DELAY` a sync takes `minIPUSyncDelay`, and otherwise the machine's `sync_cycles`.
  unsigned minIPUSyncDelay = 0;
  RelativeSyncDelayType relativeSyncDelay = RelativeSyncDelayType::AUTO;
  // Memory is laid out in the same way whatever this says.
  bool compileIPUCode = true;
};

} // namespace poplar
