// Libraries that few runs need are opened when they are first used, so that a built binary travels without them.
#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <string>

#include "base/fail.hpp"

namespace ferrule::vision {

/// It is never closed.
class SharedLibrary {
 public:
  /// Opens the first of `names` that the system has. Throws if it has none, with the Debian package that holds one.
  SharedLibrary(std::initializer_list<const char*> names, const char* purpose, const char* package) {
    for (const char* name : names) {
      if (handle_ == nullptr) handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    }
    if (handle_ != nullptr) return;
    fail(ErrorCode::unsupported, join(purpose, " needs ", *names.begin(), ", which cannot be opened"),
         join("install it: sudo apt-get install ", package));
  }

  /// Searches the libraries that it links, too.
  template <class Function>
  Function* find(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) fail(ErrorCode::unsupported, join("a system library lacks ", name), "install a newer one");
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace ferrule::vision

/// A member that holds the library's function of this name, with the type that its header declares.
#define FERRULE_IMPORT(library, name) decltype(&::name) name = (library).find<decltype(::name)>(#name)
