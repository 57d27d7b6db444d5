// Replaces new[] and delete[] in the oracle's guarded builds, so that going past an array's end crashes at once.

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

// Maps whole pages: their length, a gap, the array, and a last page that may not be touched.
extern "C" void* __wrap__Znam(size_t size) {
  const size_t page = getpagesize(), length = (sizeof(size_t) + size + page - 1) / page * page + page;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  std::memcpy(start, &length, sizeof length);
  char* guard = static_cast<char*>(start) + length - page;
  mprotect(guard, page, PROT_NONE);
  return guard - size;
}

extern "C" void __wrap__ZdaPv(void* array) {
  if (!array) return;
  const uintptr_t page = getpagesize(), start = (reinterpret_cast<uintptr_t>(array) - sizeof(size_t)) / page * page;
  munmap(reinterpret_cast<void*>(start), *reinterpret_cast<size_t*>(start));
}
