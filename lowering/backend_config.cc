#include "lowering/backend_config.h"

#include <cmath>

#include "dialect/nesting.h"
#include "dialect/source.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "lowering/mosaic.h"

using namespace mlir;
namespace json = llvm::json;

namespace smalti::mosaic {
namespace {

// XLA's number for each memory space, as CallArray spells those.
constexpr std::pair<int64_t, StringLiteral> kColors[] = {{0, "hbm"},
                                                         {1, "vmem"},
                                                         {2, "semaphore"},
                                                         {4, "smem"},
                                                         {5, "host"},
                                                         {8, "sc_scalar_semaphore"},
                                                         {10, "sc_vector_semaphore"},
                                                         {11, "sc_scalar_smem"},
                                                         {12, "sc_vector_smem"},
                                                         {15, "sc_vector_vmem"}};
constexpr int64_t kVmemColor = 1;

// The ref's own type says whose memory it is.
std::optional<MemorySpace> spaceNamed(StringRef name) {
  if (!name.consume_front("sc_scalar_")) name.consume_front("sc_vector_");
  return symbolizeMemorySpace(name);
}

// The config keys that ask XLA for a single SparseCore.
json::Value onlyFirstCore() { return json::Array{"0"}; }

// Keys that are unit attributes of the kernel.
constexpr StringLiteral kSwitches[] = {"has_communication", "skip_device_barrier",
                                       "disable_bounds_checks", "disable_semaphore_checks"};

bool isBool(Attribute value) { return isa<BoolAttr>(value); }
bool isInteger(Attribute value) {
  return isa<IntegerAttr>(value) && cast<IntegerAttr>(value).getType().isSignlessInteger(64);
}
bool isScalar(Attribute value) {
  auto real = dyn_cast<FloatAttr>(value);
  return isBool(value) || isInteger(value) || (real && std::isfinite(real.getValueAsDouble()));
}
bool isListOfBools(Attribute value) {
  return isa<ArrayAttr>(value) && llvm::all_of(cast<ArrayAttr>(value), isBool);
}
bool isTableOfScalars(Attribute value) {
  return isa<DictionaryAttr>(value) &&
         llvm::all_of(cast<DictionaryAttr>(value), [](NamedAttribute entry) {
           return json::isUTF8(entry.getName()) && isScalar(entry.getValue());
         });
}

// Keys that go to the kernel's `hints` as they are. `flags`, `opt_level` and
// `sparse_core_tiling` have another form in the config.
bool isHint(StringRef key, Attribute value) {
  if (key == "cost_estimate" || key == "flags") return isTableOfScalars(value);
  if (auto text = dyn_cast<StringAttr>(value)) {
    return key == "opt_level" && llvm::is_contained({"O0", "O1", "O2", "O3"}, text.getValue());
  }
  if (key == "allow_input_fusion") return isListOfBools(value);
  if (key == "internal_scratch_in_bytes") return isInteger(value);
  return isBool(value) && (key == "needs_hlo_passes" || key == "needs_layout_passes" ||
                           key == "shape_invariant_numerics" || key == "sparse_core_tiling");
}

Attribute toAttribute(const json::Value& value, Builder& builder) {
  if (const auto flag = value.getAsBoolean()) return builder.getBoolAttr(*flag);
  if (const auto integer = value.getAsInteger()) return builder.getI64IntegerAttr(*integer);
  if (const auto real = value.getAsNumber()) return builder.getF64FloatAttr(*real);
  if (const json::Array* array = value.getAsArray()) {
    return builder.getArrayAttr(llvm::map_to_vector(
        *array, [&](const json::Value& element) { return toAttribute(element, builder); }));
  }
  const json::Object* object = value.getAsObject();
  if (object == nullptr || object->get("") != nullptr) return builder.getUnitAttr();
  NamedAttrList entries;
  for (const auto& [key, entry] : *object) entries.append(key, toAttribute(entry, builder));
  return entries.getDictionary(builder.getContext());
}

json::Value toJson(Attribute value) {
  if (auto flag = dyn_cast<BoolAttr>(value)) return flag.getValue();
  if (auto integer = dyn_cast<IntegerAttr>(value)) return integer.getInt();
  if (auto real = dyn_cast<FloatAttr>(value)) return real.getValueAsDouble();
  if (auto array = dyn_cast<ArrayAttr>(value)) return json::Array(llvm::map_range(array, toJson));
  json::Object object;
  for (const NamedAttribute entry : cast<DictionaryAttr>(value)) {
    object[entry.getName().getValue()] = toJson(entry.getValue());
  }
  return object;
}

// Each `read` gives false for a key or a value that it does not know.
class ConfigReader {
 public:
  ConfigReader(CallSettings& settings, Location callSite)
      : settings(settings), callSite(callSite), builder(callSite.getContext()) {}

  LogicalResult read(const json::Object& config) {
    const json::Object* inner = config.getObject("custom_call_config");
    if (failed(readAll(config, &ConfigReader::readOuter)) ||
        (inner != nullptr && failed(readAll(*inner, &ConfigReader::readInner)))) {
      return failure();
    }
    // It is true in every TensorCore kernel of JAX's, so the dialect's default is true.
    const bool layoutPasses = hints.erase("needs_layout_passes") == builder.getBoolAttr(true);
    if (inner != nullptr && !layoutPasses) {
      hints.set("needs_layout_passes", builder.getBoolAttr(false));
    }
    if (!hints.empty()) set("hints", hints.getDictionary(builder.getContext()));
    return success();
  }

 private:
  using Read = bool (ConfigReader::*)(StringRef, const json::Value&);

  LogicalResult readAll(const json::Object& object, Read readOne) {
    for (const auto* entry : json::sortedElements(object)) {
      if ((this->*readOne)(entry->first, entry->second)) continue;
      return emitError(callSite) << "Smalti does not support `" << entry->first.str() << "` = "
                                 << llvm::formatv("{0}", entry->second).str().substr(0, 200)
                                 << " in the kernel's configuration";
    }
    return success();
  }

  bool readOuter(StringRef key, const json::Value& value) {
    if (key == "custom_call_config") return value.getAsObject() != nullptr;
    if (key == "device_type")
      return value == "DEVICE_TYPE_TENSORCORE" || value == "DEVICE_TYPE_SPARSECORE";
    if (key == "megachip_parallelism_config")
      return value == json::Object{{"cores", onlyFirstCore()}};
    if (key == "sparse_core_config") {
      return value.getAsObject() != nullptr &&
             llvm::all_of(*value.getAsObject(), [&](const auto& entry) {
               return readSparseCore(entry.first, entry.second);
             });
    }
    if (key == "scoped_memory_configs") return readEach(value, &ConfigReader::readVmemLimit);
    if (key != "flag_configs" || !readEach(value, &ConfigReader::readFlag)) return false;
    return flags.empty() || setHint("flags", flags.getDictionary(builder.getContext()));
  }

  bool readInner(StringRef key, const json::Value& value) {
    if (key == "body" || key == "debug_locations") return true;
    if (key == "serialization_format") return value == 1;
    if (key == "input_memory_space_colors") return readEach(value, &ConfigReader::readInputColor);
    if (key == "output_memory_space_colors") return readEach(value, &ConfigReader::readOutputColor);
    const Attribute attribute = toAttribute(value, builder);
    if (key == "collective_id") return isInteger(attribute) && set(key, attribute);
    if (!llvm::is_contained(kSwitches, key)) return setHint(key, attribute);
    return value == false || (value == true && set(key, builder.getUnitAttr()));
  }

  bool readSparseCore(StringRef key, const json::Value& value) {
    if (key == "core_ids") return value == onlyFirstCore();
    if (key == "tiling") {
      return value == "TILING_COMPACT" ||
             (value == "TILING_SPARSE_CORE" &&
              setHint("sparse_core_tiling", builder.getBoolAttr(true)));
    }
    const json::Object* table = key == "comp_env" ? value.getAsObject() : nullptr;
    return table != nullptr && table->size() == 1 &&
           setHint("opt_level",
                   builder.getStringAttr(table->getString("backend_opt_level").value_or("")));
  }

  bool readEach(const json::Value& list, bool (ConfigReader::*readOne)(const json::Object&)) {
    return list.getAsArray() != nullptr &&
           llvm::all_of(*list.getAsArray(), [&](const json::Value& element) {
             return element.getAsObject() != nullptr && (this->*readOne)(*element.getAsObject());
           });
  }

  bool readVmemLimit(const json::Object& limit) {
    const std::optional<int64_t> size = limit.getInteger("size");
    return limit.size() == 3 && limit.getInteger("memory_space") == kVmemColor &&
           limit.getInteger("offset") == 0 && size &&
           set("vmem_limit_bytes", builder.getI64IntegerAttr(*size));
  }

  bool readFlag(const json::Object& flag) {
    const StringRef name = flag.getString("flag_type").value_or("");
    const json::Object* value = flag.getObject("value");
    if (flag.size() != 2 || name.empty() || value == nullptr || value->size() != 1) return false;
    const std::optional<double> real = value->getNumber("double_value");
    flags.set(name,
              real ? builder.getF64FloatAttr(*real) : toAttribute(value->begin()->second, builder));
    return real || value->getBoolean("boolean_value") || value->getInteger("integer_value");
  }

  bool readInputColor(const json::Object& entry) {
    return entry.size() == 2 &&
           pin(settings.operandSpaces, entry.getInteger("operand_index"), entry);
  }

  bool readOutputColor(const json::Object& entry) {
    if (entry.size() == 1) return pin(settings.resultSpaces, 0, entry);
    const json::Array* index = entry.getArray("shape_index");
    return entry.size() == 2 && index != nullptr && index->size() == 1 &&
           pin(settings.resultSpaces, index->front().getAsInteger(), entry);
  }

  static bool pin(MutableArrayRef<std::optional<MemorySpace>> spaces, std::optional<int64_t> index,
                  const json::Object& entry) {
    if (!index || *index < 0 || *index >= std::ssize(spaces)) return false;
    for (const auto& [color, space] : kColors) {
      if (entry.getInteger("color") != color) continue;
      spaces[*index] = spaceNamed(space);
      return true;
    }
    return false;
  }

  bool set(StringRef key, Attribute value) {
    settings.kernelAttributes.set(key, value);
    return true;
  }

  bool setHint(StringRef key, Attribute value) {
    if (!isHint(key, value)) return false;
    hints.set(key, value);
    return true;
  }

  CallSettings& settings;
  Location callSite;
  Builder builder;
  NamedAttrList hints;
  NamedAttrList flags;
};

LogicalResult readSpaces(ArrayRef<CallArray> arrays, Location callSite,
                         MutableArrayRef<std::optional<MemorySpace>> spaces) {
  for (auto [array, space] : llvm::zip_equal(arrays, spaces)) {
    if (!array.memorySpace.empty() && !(space = spaceNamed(array.memorySpace))) {
      return emitError(callSite) << "Smalti does not support the memory space `"
                                 << array.memorySpace << "`";
    }
  }
  return success();
}

CallArray describeArray(StringRef name, ArrayRef<int64_t> shape, Type element,
                        std::optional<MemorySpace> space) {
  CallArray array{.shape = shape.vec(), .name = name.str()};
  llvm::raw_string_ostream(array.elementType) << element;
  if (space && space != MemorySpace::Any) array.memorySpace = stringifyMemorySpace(*space);
  return array;
}

CallArray describeArray(WindowOpInterface op) {
  const RefType ref = op.getRef().getType();
  CallArray array =
      describeArray(op.getName(), op.getArrayType().getShape(), op.getArrayType().getElementType(),
                    op.getResident() ? ref.getSpace() : op.getPlacement());
  CoreType owner = CoreType::TensorCore;
  for (SubcoresOp user : op->getParentOfType<KernelOp>().getOps<SubcoresOp>())
    owner = std::max(owner, user.getKind());
  owner = ownerOf(op.getRef()).value_or(owner);
  if (owner != CoreType::TensorCore && (op.getResident() || array.memorySpace == "semaphore")) {
    array.memorySpace.insert(0, owner == CoreType::ScalarSubcore ? "sc_scalar_" : "sc_vector_");
  }
  if (ref.holdsSemaphores())
    array.semaphores = isa<DmaSemaphoreType>(ref.getElementType()) ? "dma" : "regular";
  return array;
}

void describeSignature(KernelOp kernel, CustomCall& call) {
  for (auto [axis, size] : llvm::enumerate(kernel.getGrid())) {
    if (ShapedType::isStatic(size)) continue;
    call.operands.push_back({.elementType = "i32", .name = "grid_size_" + std::to_string(axis)});
  }
  const int64_t bounds = std::ssize(call.operands);
  for (PrefetchOp op : kernel.getPrefetches()) {
    const RefType ref = op.getRef().getType();
    call.operands.push_back(
        describeArray(op.getName(), ref.getShape(), ref.getElementType(), op.getPlacement()));
  }
  for (const InputOp op : kernel.getInputs()) call.operands.push_back(describeArray(op));
  for (OutputOp op : kernel.getOutputs()) {
    if (op.getAliases()) call.aliases.emplace_back(bounds + *op.getAliases(), call.results.size());
    call.results.push_back(describeArray(op));
  }
}

void writeColors(const CustomCall& call, json::Object& config) {
  json::Array inputs;
  json::Array outputs;
  for (const auto& [color, space] : kColors) {
    for (auto [index, array] : llvm::enumerate(call.operands)) {
      // XLA takes no other color for an operand.
      if (array.memorySpace != space || color > kVmemColor) continue;
      inputs.emplace_back(json::Object{{"operand_index", index}, {"color", color}});
    }
    for (auto [index, array] : llvm::enumerate(call.results)) {
      if (array.memorySpace != space) continue;
      json::Object entry{{"color", color}};
      if (call.results.size() > 1) entry["shape_index"] = json::Array{index};
      outputs.emplace_back(std::move(entry));
    }
  }
  if (!inputs.empty()) config["input_memory_space_colors"] = std::move(inputs);
  if (!outputs.empty()) config["output_memory_space_colors"] = std::move(outputs);
}

json::Array flagConfigs(DictionaryAttr flags) {
  json::Array configs;
  for (const NamedAttribute flag : flags) {
    const char* kind = isInteger(flag.getValue()) ? "integer_value" : "double_value";
    if (isBool(flag.getValue())) kind = "boolean_value";
    configs.emplace_back(json::Object{{"flag_type", flag.getName().getValue()},
                                      {"value", json::Object{{kind, toJson(flag.getValue())}}}});
  }
  return configs;
}

LogicalResult writeSettings(KernelOp kernel, json::Object& outer, json::Object& inner) {
  for (const StringRef key : kSwitches) {
    if (kernel->hasAttr(key)) inner[key] = true;
  }
  if (kernel.communicates()) inner["has_communication"] = true;
  if (const auto id = kernel.getCollectiveId()) inner["collective_id"] = *id;
  if (const auto size = kernel.getVmemLimitBytes()) {
    outer["scoped_memory_configs"] =
        json::Array{json::Object{{"memory_space", kVmemColor}, {"offset", 0}, {"size", *size}}};
  }
  if (!kernel.getHints()) return success();
  for (const NamedAttribute hint : kernel.getHintsAttr()) {
    if (!isHint(hint.getName(), hint.getValue())) {
      return kernel.emitError() << "the TPU compiler has no hint " << hint.getName() << " = "
                                << hint.getValue();
    }
    if (hint.getName() == "flags") {
      outer["flag_configs"] = flagConfigs(cast<DictionaryAttr>(hint.getValue()));
    } else if (hint.getName() != "opt_level" && hint.getName() != "sparse_core_tiling") {
      inner[hint.getName().getValue()] = toJson(hint.getValue());
    }
  }
  return success();
}

void writeSparseCoreSettings(KernelOp kernel, int version, json::Object& outer) {
  const NamedAttrList hints(kernel.getHintsAttr());
  const bool hasOwnTiling =
      hints.get("sparse_core_tiling") == BoolAttr::get(kernel.getContext(), true);
  json::Object config{{"tiling", hasOwnTiling ? "TILING_SPARSE_CORE" : "TILING_COMPACT"}};
  if (const Attribute level = hints.get("opt_level")) {
    config["comp_env"] = json::Object{{"backend_opt_level", cast<StringAttr>(level).getValue()}};
  }
  if (kernel.getPosition(AxisSemantics::CoreParallel) &&
      kernel.getSize(AxisSemantics::CoreParallel) == 1) {
    if (version > kLastVersionOfOlderOps) {
      config["core_ids"] = onlyFirstCore();
    } else {
      outer["megachip_parallelism_config"] = json::Object{{"cores", onlyFirstCore()}};
    }
  }
  outer["sparse_core_config"] = std::move(config);
  const auto isTensorCore = [](SubcoresOp op) { return op.getKind() == CoreType::TensorCore; };
  if (llvm::none_of(kernel.getOps<SubcoresOp>(), isTensorCore))
    outer["device_type"] = "DEVICE_TYPE_SPARSECORE";
}

}  // namespace

FailureOr<CallSettings> importSettings(const CustomCall& call, Location callSite) {
  CallSettings settings;
  settings.operandSpaces.resize(call.operands.size());
  settings.resultSpaces.resize(call.results.size());
  const StringRef text = call.backendConfig.empty() ? "{}" : StringRef(call.backendConfig);
  const std::optional<json::Value> config =
      findExcessiveNesting(text) ? std::nullopt : llvm::expectedToOptional(json::parse(text));
  if (!config || config->getAsObject() == nullptr) {
    return emitError(callSite) << "the kernel's configuration is not a JSON object";
  }
  if (failed(ConfigReader(settings, callSite).read(*config->getAsObject())) ||
      failed(readSpaces(call.operands, callSite, settings.operandSpaces)) ||
      failed(readSpaces(call.results, callSite, settings.resultSpaces))) {
    return failure();
  }
  Builder builder(callSite.getContext());
  NamedAttrList& attributes = settings.kernelAttributes;
  if (call.sideEffects != SideEffects::kPure)
    attributes.set("has_side_effects", builder.getUnitAttr());
  if (call.sideEffects == SideEffects::kDataflow)
    attributes.set("droppable", builder.getUnitAttr());
  if (!call.metadata.empty() && call.metadata != "{}") {
    attributes.set("metadata", builder.getStringAttr(call.metadata));
  }
  return settings;
}

FailureOr<CustomCall> exportCall(KernelOp kernel, StringRef bytecode, int version) {
  CustomCall call{.kernelName = kernel.getName().str(),
                  .metadata = kernel.getMetadata().value_or("").str(),
                  .callSite = framesOf(kernel.getLoc())};
  if (kernel.getHasSideEffects()) {
    call.sideEffects = kernel.getDroppable() ? SideEffects::kDataflow : SideEffects::kAlways;
  }
  describeSignature(kernel, call);
  json::Object outer;
  json::Object inner{{"serialization_format", 1}, {"needs_layout_passes", true}};
  if (!bytecode.empty()) inner["body"] = llvm::encodeBase64(bytecode);
  writeColors(call, inner);
  if (failed(writeSettings(kernel, outer, inner))) return failure();
  if (kernel.runsOnSparseCore()) writeSparseCoreSettings(kernel, version, outer);
  outer["custom_call_config"] = std::move(inner);
  llvm::raw_string_ostream(call.backendConfig) << json::Value(std::move(outer));
  return call;
}

}  // namespace smalti::mosaic
