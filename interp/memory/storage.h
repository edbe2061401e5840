// Shared, uninitialised memory from a pool, so that the grid loop neither calls the allocator nor
// faults in fresh pages, and the most recently freed, warmest memory is used first.
#ifndef SMALTI_INTERP_MEMORY_STORAGE_H_
#define SMALTI_INTERP_MEMORY_STORAGE_H_

#include <cstddef>
#include <cstdint>
#include <utility>

namespace smalti::interp {

// Copies share the memory. The count is not atomic: all copies belong to one core.
class Storage {
 public:
  Storage() = default;
  explicit Storage(int64_t bytes);
  Storage(const Storage& other) : header_(other.header_) {
    if (header_ != nullptr) ++header_->owners;
  }
  Storage(Storage&& other) noexcept : header_(std::exchange(other.header_, nullptr)) {}
  Storage& operator=(Storage other) noexcept {
    std::swap(header_, other.header_);
    return *this;
  }
  ~Storage() {
    if (header_ != nullptr && --header_->owners == 0) Recycle(header_);
  }

  // Aligned to a cache line.
  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(header_ + 1);
  }
  explicit operator bool() const { return header_ != nullptr; }

 private:
  friend class StoragePool;

  struct alignas(64) Header {
    void* allocation;
    Header* next_free;
    int size_class;
    int owners;
  };

  static void Recycle(Header* header);

  Header* header_ = nullptr;
};

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// A large result is usually fresh memory, and faulting it in 4 KiB at a time can cost more than the
// kernel. This is only advice, and changes no contents.
void AskForHugePages(std::byte* data, size_t bytes);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_STORAGE_H_
