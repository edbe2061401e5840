// The side-effect resources that ops declare, beside MLIR's default one, which stands for the
// numbers in refs. effects.cc says what a read or a write of each one means.
#ifndef SMALTI_DIALECT_RESOURCES_H_
#define SMALTI_DIALECT_RESOURCES_H_

#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace smalti::resource {

// Whether the kernel has failed.
struct Assertions : mlir::SideEffects::Resource::Base<Assertions> {
  llvm::StringRef getName() final { return "Assertions"; }
};

// What the kernel prints.
struct Console : mlir::SideEffects::Resource::Base<Console> {
  llvm::StringRef getName() final { return "Console"; }
};

// The barrier with which a kernel that communicates starts.
struct DeviceBarrier : mlir::SideEffects::Resource::Base<DeviceBarrier> {
  llvm::StringRef getName() final { return "DeviceBarrier"; }
};

// The DMAs in flight. To start one is a write, and to wait for one a read.
struct DmaEngine : mlir::SideEffects::Resource::Base<DmaEngine> {
  llvm::StringRef getName() final { return "DmaEngine"; }
};

// The staging registers, accumulators and queues of a core's matrix units.
struct MatrixUnits : mlir::SideEffects::Resource::Base<MatrixUnits> {
  llvm::StringRef getName() final { return "MatrixUnits"; }
};

// The memory and semaphores of any other core. To send is a write, and to receive a read.
struct OtherCores : mlir::SideEffects::Resource::Base<OtherCores> {
  llvm::StringRef getName() final { return "OtherCores"; }
};

// Written together with OtherCores if the core may be on another device.
struct OtherDevices : mlir::SideEffects::Resource::Base<OtherDevices> {
  llvm::StringRef getName() final { return "OtherDevices"; }
};

// Which allocations share memory.
struct Placement : mlir::SideEffects::Resource::Base<Placement> {
  llvm::StringRef getName() final { return "Placement"; }
};

// A TPU's profiler and clock, which change no result.
struct Profiler : mlir::SideEffects::Resource::Base<Profiler> {
  llvm::StringRef getName() final { return "Profiler"; }
};

// The state of a core's generator. To seed it is a write; to draw bits is a read and a write.
struct RandomGenerator : mlir::SideEffects::Resource::Base<RandomGenerator> {
  llvm::StringRef getName() final { return "RandomGenerator"; }
};

// The counts of semaphores.
struct Semaphores : mlir::SideEffects::Resource::Base<Semaphores> {
  llvm::StringRef getName() final { return "Semaphores"; }
};

}  // namespace smalti::resource

#endif  // SMALTI_DIALECT_RESOURCES_H_
