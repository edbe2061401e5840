#include "interp/base/global_site.h"

#include <deque>
#include <mutex>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace smalti::interp {

namespace {

constexpr SiteId kFirstId = SiteId{1} << 31;

struct Table {
  std::mutex mutex;
  std::deque<GlobalSite> sites;
  absl::flat_hash_map<std::string, SiteId> ids;
};

Table& TheTable() {
  static auto* const table = new Table;  // Threads may outlive static destructors.
  return *table;
}

}  // namespace

SiteId IdOf(GlobalSite site) {
  std::string key = absl::StrJoin(site.grid, ",");
  for (const SourceLocation& at : site.frames) {
    absl::StrAppend(&key, "\n", at.line, ":", at.column, ":", at.end_column, ":", at.file);
  }
  Table& table = TheTable();
  const std::scoped_lock lock(table.mutex);
  const auto [entry, is_new] = table.ids.try_emplace(std::move(key), kFirstId + table.sites.size());
  if (is_new) table.sites.push_back(std::move(site));
  return entry->second;
}

const GlobalSite& GlobalSiteWith(SiteId id) {
  Table& table = TheTable();
  const std::scoped_lock lock(table.mutex);
  return table.sites[id - kFirstId];
}

}  // namespace smalti::interp
