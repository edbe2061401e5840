#include "interp/memory/storage.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <new>

namespace smalti::interp {

// One for each thread. Sizes are powers of two; the untouched end of a large one costs nothing.
class StoragePool {
 public:
  using Header = Storage::Header;

  static StoragePool& Mine() {
    thread_local StoragePool pool;
    return pool;
  }

  ~StoragePool() {
    for (Header* header : free_) {
      while (header != nullptr) Delete(std::exchange(header, header->next_free));
    }
  }

  Header* Take(int64_t bytes) {
    const int size_class = std::bit_width(static_cast<uint64_t>(std::max(bytes, kLeastBytes) - 1));
    Header* header = free_[size_class];
    if (header == nullptr) return New(size_class);
    free_[size_class] = header->next_free;
    free_bytes_ -= BytesOf(size_class);
    return header;
  }

  void Give(Header* header) {
    if (free_bytes_ + BytesOf(header->size_class) > kMostFreeBytes) return Delete(header);
    free_bytes_ += BytesOf(header->size_class);
    header->next_free = std::exchange(free_[header->size_class], header);
  }

 private:
  static constexpr int64_t kLeastBytes = 64;
  static constexpr int64_t kMostFreeBytes = int64_t{96} << 20;
  static constexpr int64_t kPageBytes = 4096;
  static constexpr std::align_val_t kAlignment{alignof(Header)};

  static int64_t BytesOf(int size_class) { return int64_t{1} << size_class; }
  static void Delete(Header* header) { ::operator delete(header->allocation, kAlignment); }

  Header* New(int size_class) {
    // Large allocations would all start at one offset in a page, and fight over cache sets.
    const int64_t stagger = BytesOf(size_class) < kPageBytes ? 0 : made_++ * 9 * 64 % kPageBytes;
    void* allocation = ::operator new(stagger + sizeof(Header) + BytesOf(size_class), kAlignment);
    return new (static_cast<std::byte*>(allocation) + stagger) Header{
        .allocation = allocation, .next_free = nullptr, .size_class = size_class, .owners = 0};
  }

  std::array<Header*, 64> free_{};
  int64_t free_bytes_ = 0;
  int64_t made_ = 0;
};

Storage::Storage(int64_t bytes) : header_(StoragePool::Mine().Take(bytes)) { header_->owners = 1; }

void Storage::Recycle(Header* header) { StoragePool::Mine().Give(header); }

void AskForHugePages([[maybe_unused]] std::byte* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  void* first = data;
  if (bytes >= 2 * kHugePageBytes &&
      std::align(kHugePageBytes, kHugePageBytes, first, bytes) != nullptr) {
    madvise(first, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace smalti::interp
