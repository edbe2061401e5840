#include "interp/timing/channel.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace smalti::interp {
namespace {

// The model hands out whole ticks, one at a time.
TEST(Channel, EachTransferTakesTheFirstFreeTime) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    Channel channel;
    std::vector<bool> taken(4000);
    int now = 0;
    for (int transfer = 0; transfer < 150; ++transfer) {
      now += static_cast<int>(random() % 9);
      const int earliest = now + static_cast<int>(random() % 20);
      const int ticks = 1 + static_cast<int>(random() % (1 + round % 8));
      int end = earliest;
      for (int left = ticks; left > 0; ++end) {
        left -= taken[end] ? 0 : 1;
        taken[end] = true;
      }
      channel.ForgetBefore(now);
      ASSERT_EQ(channel.Book(earliest, ticks), end)
          << "round " << round << ", transfer " << transfer;
    }
  }
}

}  // namespace
}  // namespace smalti::interp
