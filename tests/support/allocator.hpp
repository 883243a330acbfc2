// Replaces the global allocator. One file of a test program includes this, and defines `may_allocate`.
#pragma once

#include <cstdlib>
#include <new>

/// Asked before each allocation that can throw.
bool may_allocate();

void* operator new(std::size_t size) {
  if (void* memory = may_allocate() ? std::malloc(size) : nullptr) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
