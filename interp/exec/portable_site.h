// Source positions that mean the same in every kernel, for what one call tells another.
#ifndef SMALTI_INTERP_EXEC_PORTABLE_SITE_H_
#define SMALTI_INTERP_EXEC_PORTABLE_SITE_H_

#include <vector>

#include "interp/finding.h"
#include "interp/memory/dims.h"
#include "interp/memory/moment.h"

namespace smalti::interp {

struct PortableSite {
  std::vector<SourceLocation> frames;
  Dims grid;  // Of its call, for a moment's step.
};

constexpr bool IsPortable(SiteId site) { return (site >> 31) != 0; }

// Ids last as long as the process. Any thread may call these.
SiteId IdOf(PortableSite site);
const PortableSite& PortableSiteWith(SiteId id);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_EXEC_PORTABLE_SITE_H_
