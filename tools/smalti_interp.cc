// smalti-interp: runs a kernel of the dialect on .npy files.
#include <algorithm>
#include <cstdlib>
#include <new>
#include <string>
#include <variant>
#include <vector>

#include "interp/diagnostics/finding.h"
#include "interp/plan/plan.h"
#include "interp/runtime/host_memory.h"
#include "interp/runtime/run.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Threading.h"
#include "llvm/Support/raw_ostream.h"
#include "target/chips.h"
#include "tools/npy.h"
#include "tools/output.h"

namespace smalti::interp {
namespace {

namespace cl = llvm::cl;

enum ExitStatus : uint8_t { kPassed = 0, kFailed = 1, kWrongUsage = 2, kUnsupported = 3 };

cl::OptionCategory category("Options");
cl::opt<std::string> kernel_path(cl::Positional, cl::Required, cl::desc("kernel.mlir"),
                                 cl::cat(category));
cl::list<std::string> operand_paths(cl::Positional, cl::desc("[operand.npy]"), cl::cat(category));
cl::list<std::string> result_paths("o",
                                   cl::desc("Where to save a result; give one for each, or none"),
                                   cl::value_desc("result.npy"), cl::cat(category));
cl::opt<std::string> chip_name("tpu", cl::desc("The chip to emulate (default v6e)"),
                               cl::init("v6e"), cl::value_desc("chip"), cl::cat(category));
cl::opt<std::string> check_names("checks",
                                 cl::desc("all (default; all but nan), none, or kinds of finding"),
                                 cl::init("all"), cl::value_desc("a,b"), cl::cat(category));
cl::opt<bool> strict("strict", cl::desc("Warnings fail too"), cl::cat(category));
cl::opt<std::string> numerics_name(
    "numerics",
    cl::desc("How to round: tpu (default), rough for the chip's errors too, or exact for IEEE"),
    cl::init("tpu"), cl::value_desc("name"), cl::cat(category));
cl::opt<int> threads("threads", cl::desc("Default: the cores that the process may use"),
                     cl::cat(category));

[[noreturn]] void Refuse(const llvm::Twine& why) {
  llvm::errs() << "smalti-interp: " << why << "\n";
  std::exit(kWrongUsage);
}

std::unique_ptr<llvm::MemoryBuffer> ReadFile(const std::string& path) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file) Refuse("cannot read " + path + ": " + file.getError().message());
  return std::move(*file);
}

CheckSet Checks() {
  const absl::StatusOr<CheckSet> checks = ParseChecks(check_names);
  if (!checks.ok()) Refuse(std::string(checks.status().message()));
  return *checks;
}

Numerics ParseNumerics() {
  const std::string lower = llvm::StringRef(numerics_name).lower();
  if (lower == "tpu") return Numerics::kTpu;
  if (lower == "rough") return Numerics::kRough;
  if (lower == "exact") return Numerics::kExact;
  Refuse("there are no numerics named '" + numerics_name + "'; there are tpu, rough, exact");
}

RunOptions ParseOptions() {
  constexpr int kMostThreads = 1024;
  RunOptions options{.chip = FindChip(chip_name),
                     .numerics = ParseNumerics(),
                     .checks = Checks(),
                     .threads = threads};
  if (options.chip == nullptr) {
    std::string known;
    for (const Chip& chip : AllChips())
      known += (known.empty() ? "" : ", ") + std::string(chip.name);
    Refuse("there is no chip named '" + chip_name + "'; there are " + known);
  }
  if (threads.getNumOccurrences() == 0)
    options.threads = llvm::hardware_concurrency().compute_thread_count();
  if (options.threads < 1 || options.threads > kMostThreads)
    Refuse("--threads must be from 1 to 1024");
  return options;
}

void RequireOneFileEach(const char* what, const std::vector<ArraySpec>& arrays, size_t files) {
  if (files == arrays.size()) return;
  std::string names;
  for (const ArraySpec& array : arrays) names += (names.empty() ? "" : ", ") + array.name;
  Refuse(llvm::Twine("the kernel has ") + llvm::Twine(arrays.size()) + " " + what + " (" + names +
         "), but " + llvm::Twine(files) + " files are given for them");
}

std::vector<std::vector<std::byte>> ReadOperands(const Signature& signature) {
  RequireOneFileEach("operands", signature.operands, operand_paths.size());
  std::vector<std::vector<std::byte>> arrays;
  for (size_t i = 0; i < operand_paths.size(); ++i) {
    auto array = ReadNpy(ReadFile(operand_paths[i])->getBuffer(), signature.operands[i]);
    if (!array.ok())
      Refuse("cannot use " + operand_paths[i] + ": " + std::string(array.status().message()));
    arrays.push_back(*std::move(array));
  }
  return arrays;
}

void Save(const std::string& path, const std::string& contents) {
  if (llvm::Error error = writeOutput(path, contents))
    Refuse("cannot write " + llvm::toString(std::move(error)));
}

ExitStatus Report(const std::vector<Finding>& findings) {
  ExitStatus status = kPassed;
  for (const Finding& finding : findings) {
    llvm::errs() << Render(finding, llvm::errs().has_colors()) << "\n";
    if (finding.severity == Severity::kError || strict) {
      status = std::max(status, finding.kind == FindingKind::kUnsupported ? kUnsupported : kFailed);
    }
  }
  return status;
}

ExitStatus Main() {
  const RunOptions options = ParseOptions();
  const std::unique_ptr<llvm::MemoryBuffer> file = ReadFile(kernel_path);
  const auto planned = Plan(file->getBuffer(), kernel_path.getValue());
  if (const auto* finding = std::get_if<Finding>(&planned)) {
    const std::optional<Label> mistake = MistakeIn(file->getBuffer(), kernel_path.getValue());
    if (!mistake) return Report({*finding});
    llvm::errs() << Render(*mistake, llvm::errs().has_colors()) << "\n";
    return kWrongUsage;
  }
  const Program& program = *std::get<0>(planned);
  if (const auto refusal = RefuseIfTooLarge(program, UsableMemoryBytes()))
    return Report({*refusal});
  const Signature& signature = SignatureOf(program);
  if (!result_paths.empty()) RequireOneFileEach("results", signature.results, result_paths.size());

  const std::vector<std::vector<std::byte>> operands = ReadOperands(signature);
  std::vector<std::vector<std::byte>> results;
  std::vector<const void*> operand_data;
  std::vector<void*> result_data;
  std::ranges::transform(operands, std::back_inserter(operand_data),
                         [](const auto& array) { return array.data(); });
  result_data.reserve(signature.results.size());
  for (const ArraySpec& spec : signature.results)
    result_data.push_back(results.emplace_back(MakeArray(spec)).data());

  const RunResult run = Run(program, operand_data, result_data, options);
  if (std::ranges::count(run.findings, Severity::kError, &Finding::severity) == 0) {
    for (size_t i = 0; i < result_paths.size(); ++i)
      Save(result_paths[i], WriteNpy(signature.results[i], results[i].data()));
  }
  return Report(run.findings);
}

}  // namespace
}  // namespace smalti::interp

int main(int argc, char** argv) {
  using namespace smalti::interp;
  cl::HideUnrelatedOptions(category);
  cl::SetVersionPrinter(
      [](llvm::raw_ostream& out) { out << "smalti-interp " SMALTI_VERSION "\n"; });
  if (!cl::ParseCommandLineOptions(argc, argv, "Runs a Smalti kernel on .npy files.\n",
                                   &llvm::errs()))
    return kWrongUsage;
  try {
    return Main();
  } catch (const std::bad_alloc&) {
    Refuse("the kernel's arrays do not fit in this machine's memory");
  }
}
