#include "api/hints.hpp"
#include "bindings.hpp"

namespace ferrule::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Exception& exception) {
    const Error& error = exception.error();
    // A signal handler that cancelled a build has left its own exception, usually KeyboardInterrupt.
    if (error.code == ErrorCode::cancelled && PyErr_Occurred() != nullptr) return;
    nb::list places;
    for (const std::string& place : error.places) places.append(to_python(place));
    const nb::object raised =
        call(nb::module_::import_("ferrule._errors").attr("make_error"), to_python(to_string(error.code)),
             to_python(error.message), places, to_python(in_terms_of(Audience::python, error.hint)));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace
}  // namespace ferrule::python

NB_MODULE(_native, module) {
  using namespace ferrule::python;
  // Engines that are alive at exit are no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = FERRULE_VERSION;
  guard_exit();
  bind_network(module);
  bind_streams(module);
  bind_engine(module);
  bind_diagnosis(module);
  bind_detector(module);
  bind_onnxruntime(module);
  bind_tensorrt(module);
}
