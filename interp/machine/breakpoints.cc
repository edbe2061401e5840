#include "interp/machine/breakpoints.h"

#include <algorithm>

#include "interp/machine/core.h"
#include "interp/memory/poison.h"

namespace smalti::interp {

namespace {

const SourceLocation* FindLine(const Program& program, const Statement& statement,
                               const LinePattern& line) {
  for (const SiteId site : statement.sites) {
    for (const SourceLocation& frame : program.sites[site]) {
      if (line.Matches(frame)) return &frame;
    }
  }
  return nullptr;
}

RefContents ContentsOf(Buffer& buffer, const std::string& name) {
  const BufferSpec& spec = *buffer.spec;
  RefContents contents{.spec = {name, spec.type, {spec.shape.begin(), spec.shape.end()}},
                       .data = std::vector<std::byte>(buffer.size * buffer.element_bytes())};
  if (spec.space == Space::kSemaphore) {
    auto* counts = reinterpret_cast<int32_t*>(contents.data.data());
    for (int64_t i = 0; i < buffer.size; ++i)
      counts[i] = static_cast<int32_t>(buffer.semaphore(i).count);
    return contents;
  }
  std::vector<Taint> taints(buffer.size);
  Read(WholePlace(buffer), {contents.data.data(), taints.data(), DenseStrides(spec.shape)});
  PoisonTainted(spec.type, contents.data.data(), taints.data(), buffer.size);
  return contents;
}

Pause PauseAt(Core& core, const SourceLocation& location, const Dims& point) {
  const Program& program = core.program();
  Pause pause{.kernel = program.signature.name,
              .location = location,
              .grid_point = {point.begin(), point.end()},
              .refs = {}};
  for (const auto& [name, slot] : program.declared)
    pause.refs.push_back(ContentsOf(*core.ref(slot).buffer, name));
  for (int i = 0; i < std::ssize(program.locals); ++i) {
    Buffer& buffer = core.local(i);
    if (buffer.spec->role == Role::kScoped && buffer.storage)
      pause.refs.push_back(ContentsOf(buffer, buffer.spec->name));
  }
  return pause;
}

}  // namespace

Breakpoints::Breakpoints(const Program& program, const RunOptions& options) {
  for (int i = 0; i < std::ssize(options.breakpoints); ++i) {
    const size_t before = traps_.size();
    Set(program, options.breakpoints[i]);
    if (traps_.size() > before) found_.push_back(i);
  }
  if (!traps_.empty()) code_ = program.body;
  for (const Trap& trap : traps_) code_[trap.instruction].run = Trapped;
}

// A line's loads and arithmetic may be spread out, but never past a write. So one stop serves until
// the line has made its store, or another line has had an effect.
void Breakpoints::Set(const Program& program, const Breakpoint& breakpoint) {
  bool stopped = false;
  for (const Statement& statement : program.statements) {
    const SourceLocation* location = FindLine(program, statement, breakpoint.line);
    if (location != nullptr && !std::exchange(stopped, true)) {
      traps_.push_back({statement.first_instruction, &breakpoint, location});
    }
    if (statement.effect == Statement::Effect::kStore ||
        (statement.effect == Statement::Effect::kOther && location == nullptr)) {
      stopped = false;
    }
  }
}

const Instruction* Breakpoints::Trapped(Core& core, const Instruction* instruction) {
  const Breakpoints& self = core.breakpoints();
  const auto index = instruction - self.code();
  const Dims point = IndexAt(core.now().step, core.grid());
  for (const Trap& trap : self.traps_) {
    const std::vector<int64_t>& wanted = trap.breakpoint->grid_point;
    if (trap.instruction != index || std::ranges::mismatch(wanted, point).in1 != wanted.end())
      continue;
    if (!core.ignores_waits() && !core.options().on_break(PauseAt(core, *trap.location, point)))
      return core.Stop(instruction);
  }
  return core.program().body[index].run(core, instruction);
}

}  // namespace smalti::interp
