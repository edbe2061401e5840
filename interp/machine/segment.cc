#include "interp/machine/segment.h"

#include <algorithm>
#include <cmath>

namespace smalti::interp {

void MatrixAlternatives::Add(const MatrixAlternatives& other, double scale) {
  at_peak += scale * other.at_peak;
  in_longer_blocks += scale * other.in_longer_blocks;
  in_narrower_type += scale * other.in_narrower_type;
}

void Work::Add(const Work& other) {
  for (size_t i = 0; i < cycles.size(); ++i) cycles[i] += other.cycles[i];
  latency = std::max(latency, other.latency);
  path += other.path;
  idle += other.idle;
  matrix.Add(other.matrix);
  flops += other.flops;
}

Resource Work::busiest() const {
  return static_cast<Resource>(std::ranges::max_element(cycles) - cycles.begin());
}

double Work::IssueCycles(double overlap) const {
  double sum = 0;
  for (const double busy : cycles) sum += std::pow(busy, overlap);
  return std::pow(sum, 1 / overlap);
}

double Work::TotalCycles(double overlap) const {
  return std::max(IssueCycles(overlap) + latency, path) + idle;
}

std::vector<double> CyclesOf(std::span<const Segment> segments, double overlap) {
  std::vector<double> cycles;
  for (size_t begin = 0, end = 0; begin < segments.size(); begin = end) {
    Work together;
    double apart = 0;
    for (; end < segments.size() && segments[end].stretch == segments[begin].stretch; ++end) {
      together.Add(segments[end].work);
      apart += cycles.emplace_back(segments[end].work.TotalCycles(overlap));
    }
    if (apart == 0) continue;
    const double saving = together.TotalCycles(overlap) / apart;
    for (double& own : std::span(cycles).subspan(begin)) own *= saving;
  }
  return cycles;
}

}  // namespace smalti::interp
