// Source positions that mean the same in every kernel, for what one call tells another.
#ifndef SMALTI_INTERP_BASE_GLOBAL_SITE_H_
#define SMALTI_INTERP_BASE_GLOBAL_SITE_H_

#include <vector>

#include "interp/base/dims.h"
#include "interp/base/program_point.h"
#include "interp/base/source_location.h"

namespace smalti::interp {

struct GlobalSite {
  std::vector<SourceLocation> frames;
  Dims grid;  // Of its call, for a ProgramPoint's step.
};

constexpr bool IsGlobalSite(SiteId site) { return (site >> 31) != 0; }

// Ids last as long as the process. Any thread may call these.
SiteId IdOf(GlobalSite site);
const GlobalSite& GlobalSiteWith(SiteId id);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_GLOBAL_SITE_H_
