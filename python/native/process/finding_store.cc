#include "python/native/process/finding_store.h"

#include <algorithm>
#include <cctype>

namespace smalti::python {
namespace {

using interp::Finding;
using interp::Severity;

// A program that keeps catching one fault must not grow the store without bound.
constexpr size_t kMaxTextsPerRecord = 256;

// Indices and counts differ between repeats of one fault. Digits within a name do not.
std::string WithoutNumbers(std::string_view text) {
  std::string kept;
  bool in_name = false;
  for (const unsigned char c : text) {
    const bool digit = std::isdigit(c) != 0;
    in_name = std::isalpha(c) != 0 || c == '_' || (in_name && digit);
    if (in_name || (!digit && c != '-')) kept += static_cast<char>(c);
  }
  return kept;
}

std::string IdentityOf(const Finding& finding, const FindingSource& source) {
  std::string identity(NameOf(finding.kind));
  const auto append = [&](const std::string& part) { (identity += '\0') += part; };
  append(finding.severity == Severity::kError ? "error" : "warning");
  append(source.tpu);
  append(finding.kernel);
  append(WithoutNumbers(finding.message));
  for (const interp::Label& label : finding.labels) {
    append(label.location.file);
    append(std::to_string(label.location.line));
    append(std::to_string(label.location.column));
  }
  return identity;
}

}  // namespace

std::string ErrorText(std::span<const Finding> findings) {
  std::string text;
  for (const Finding& finding : findings) {
    if (finding.severity != Severity::kError) continue;
    if (!text.empty()) text += "\n\n";
    text += Render(finding, /*color=*/false);
    while (text.ends_with('\n')) text.pop_back();
  }
  return text;
}

FindingStore& FindingStore::Get() {
  static auto* const store = new FindingStore;
  return *store;
}

bool FindingStore::Add(const Finding& finding, const FindingSource& source, Delivery delivery) {
  std::string text = ErrorText({&finding, 1});
  if (finding.kind == interp::FindingKind::kRace) ++races_found_;
  const std::scoped_lock lock(mutex_);
  if (forwards_) news_.entries.push_back({.finding = finding, .source = source});
  const auto [at, is_new] =
      index_by_identity_.emplace(IdentityOf(finding, source), records_.size());
  if (is_new) records_.push_back({.entry = {.finding = finding, .source = source}});
  Record& record = records_[at->second];

  // Devices arrive in any order, so the lowest speaks for them all.
  const bool lowest = source.device < record.entry.source.device;
  if (lowest) {
    record.entry.finding = finding;
    record.entry.source = source;
  }
  if (finding.severity == Severity::kError) {
    if (record.texts.size() == kMaxTextsPerRecord) record.texts.erase(record.texts.begin());
    record.texts.insert(std::move(text));
    record.entry.unseen = delivery != Delivery::kRaised;
    record.entry.was_raised |= delivery == Delivery::kRaised;
    if (delivery == Delivery::kDeferred && (lowest || !record.deferred)) record.deferred = finding;
  }
  return std::exchange(record.is_due, false) || is_new || forwards_;
}

void FindingStore::ShowWarningsAgain() {
  const std::scoped_lock lock(mutex_);
  for (Record& record : records_) record.is_due = record.entry.finding.severity != Severity::kError;
}

void FindingStore::AddAccepted(const Finding& finding, const FindingSource& source) {
  const std::scoped_lock lock(mutex_);
  if (forwards_) news_.entries.push_back({.finding = finding, .source = source});
  const auto [at, is_new] = accepted_.try_emplace(IdentityOf(finding, source));
  if (is_new || source.device < at->second.source.device)
    at->second = {.finding = finding, .source = source};
}

bool FindingStore::CountCalls(const std::string& kernel, std::string_view tpu, int64_t calls) {
  const std::scoped_lock lock(mutex_);
  if (forwards_) news_.kernels.push_back({.name = kernel, .tpu = std::string(tpu), .calls = calls});
  return (calls_[{kernel, std::string(tpu)}] += calls) == calls;
}

void FindingStore::SetForwards(bool forwards) {
  const std::scoped_lock lock(mutex_);
  forwards_ = forwards;
  news_ = {};
}

FindingStore::News FindingStore::TakeNews() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(news_, {});
}

std::vector<Entry> FindingStore::MarkSeen(std::string_view message) {
  const auto carried = [&](const std::string& text) {
    return message.find(text) != std::string_view::npos;
  };
  std::vector<Entry> seen;
  const std::scoped_lock lock(mutex_);
  for (Record& record : records_) {
    if (std::ranges::none_of(record.texts, carried)) continue;
    record.entry.unseen = false;
    record.entry.was_raised = true;
    seen.push_back(record.entry);
  }
  return seen;
}

std::string FindingStore::TakeDeferred() {
  std::vector<Finding> findings;
  const std::scoped_lock lock(mutex_);
  for (Record& record : records_) {
    if (!record.deferred) continue;
    findings.push_back(*std::exchange(record.deferred, std::nullopt));
    record.entry.unseen = false;
    record.entry.was_raised = true;
  }
  return ErrorText(findings);
}

std::vector<Entry> FindingStore::Entries() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Entry> entries;
  entries.reserve(records_.size());
  for (const Record& record : records_) entries.push_back(record.entry);
  return entries;
}

std::vector<Entry> FindingStore::Accepted() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Entry> entries;
  entries.reserve(accepted_.size());
  for (const auto& [identity, entry] : accepted_) entries.push_back(entry);
  return entries;
}

std::vector<KernelCalls> FindingStore::Kernels() const {
  const std::scoped_lock lock(mutex_);
  std::vector<KernelCalls> kernels;
  kernels.reserve(calls_.size());
  for (const auto& [key, calls] : calls_) {
    kernels.push_back({.name = key.first, .tpu = key.second, .calls = calls});
  }
  return kernels;
}

void FindingStore::Clear() {
  const std::scoped_lock lock(mutex_);
  records_.clear();
  index_by_identity_.clear();
  accepted_.clear();
  calls_.clear();
}

}  // namespace smalti::python
