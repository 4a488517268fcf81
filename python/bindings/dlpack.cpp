// onekernel._core.dlpack: reads a call's tensors through DLPack's C interface. Asking 150 weights for their
// addresses and strides from Python takes longer than all the rest of a call.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <span>

#include "base/check.h"
#include "bindings.h"

namespace onekernel::python {
namespace {

namespace nb = nanobind;
using View = nb::dlpack::dltensor;

// The start of DLPackExchangeAPI, in DLPack 1.
struct Exchange {
  std::uint32_t major;
  std::uint32_t minor;
  const void* previous;
  const void* allocate;
  const void* export_owned;
  const void* import_owned;
  int (*view)(void* object, View* view);
};

const Exchange& exchange_of(nb::handle type) {
  const nb::object capsule = type.attr("__dlpack_c_exchange_api__");
  const auto* exchange =
      static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (exchange == nullptr) throw nb::python_error();
  require(exchange->major == 1 && exchange->view != nullptr, "tensors of DLPack {}.{} cannot be read",
          exchange->major, exchange->minor);
  return *exchange;
}

// All that a plan assumes about a tensor.
struct Layout {
  nb::dlpack::device device;
  nb::dlpack::dtype dtype;
  std::vector<std::int64_t> dims;
  std::vector<std::int64_t> strides;
  std::uintptr_t bytes = 0;  // from the first element to the end of the last

  explicit Layout(const View& view)
      : device(view.device),
        dtype(view.dtype),
        dims(view.shape, view.shape + view.ndim),
        strides(view.strides, view.strides + view.ndim) {
    if (std::ranges::count(dims, 0) > 0) return;
    std::int64_t last = 0;
    for (std::size_t axis = 0; axis < dims.size(); ++axis) last += (dims[axis] - 1) * strides[axis];
    bytes = (last + 1) * (dtype.bits / 8);
  }

  [[nodiscard]] bool describes(const View& view) const {
    bool same = view.device.device_type == device.device_type && view.device.device_id == device.device_id &&
                view.dtype == dtype && std::cmp_equal(view.ndim, dims.size());
    for (int axis = 0; same && axis < view.ndim; ++axis)
      same = view.shape[axis] == dims[axis] && view.strides[axis] == strides[axis];
    return same;
  }
};

class Signature {
 public:
  Signature(nb::type_object type, const nb::list& tensors, std::vector<int> written)
      : type_(std::move(type)), exchange_(&exchange_of(type_)), written_(std::move(written)) {
    for (const nb::handle tensor : tensors) layouts_.emplace_back(view_of(tensor));
    for (const int index : written_)
      require(index >= 0 && std::cmp_less(index, layouts_.size()), "there is no tensor {}", index);
  }

  [[nodiscard]] std::optional<Addresses> addresses(const nb::list& tensors) const {
    if (tensors.size() != layouts_.size()) return {};
    Addresses found;
    found.reserve(layouts_.size());
    for (const nb::handle tensor : tensors) {
      const View view = view_of(tensor);
      if (!layouts_[found.size()].describes(view)) return {};
      found.push_back(std::bit_cast<std::uintptr_t>(view.data) + view.byte_offset);
    }
    return found;
  }

  [[nodiscard]] std::vector<std::pair<int, int>> overlaps(const Addresses& addresses) const {
    require(addresses.size() == layouts_.size(), "{} addresses for {} tensors", addresses.size(),
            layouts_.size());
    const auto begin = [&](int index) { return addresses[index]; };
    const auto end = [&](int index) { return addresses[index] + layouts_[index].bytes; };
    std::vector<int> written = written_;
    std::erase_if(written, [&](int index) { return layouts_[index].bytes == 0; });
    std::ranges::sort(written, {}, begin);
    // The furthest end so far, which tells a search downwards when to stop.
    Addresses reach(written.size());
    for (std::size_t i = 0; i < written.size(); ++i)
      reach[i] = std::max(end(written[i]), i > 0 ? reach[i - 1] : 0);

    std::vector<std::pair<int, int>> pairs;
    for (int other = 0; std::cmp_less(other, addresses.size()); ++other) {
      if (layouts_[other].bytes == 0) continue;
      auto below = std::ranges::lower_bound(written, end(other), {}, begin) - written.begin();
      while (below-- > 0 && reach[below] > begin(other))
        if (written[below] != other && end(written[below]) > begin(other))
          pairs.emplace_back(written[below], other);
    }
    return pairs;
  }

 private:
  [[nodiscard]] View view_of(nb::handle tensor) const {
    if (!PyObject_TypeCheck(tensor.ptr(), std::bit_cast<PyTypeObject*>(type_.ptr())))
      throw nb::type_error("an argument is not a tensor");
    View view;
    if (exchange_->view(tensor.ptr(), &view) != 0) throw nb::python_error();
    return view;
  }

  nb::type_object type_;
  const Exchange* exchange_;
  std::vector<int> written_;
  std::vector<Layout> layouts_;
};

}  // namespace

void bind_dlpack(nb::module_ m) {
  nb::class_<Signature>(m, "Signature")
      .def(nb::init<nb::type_object, const nb::list&, std::vector<int>>())
      .def("addresses", &Signature::addresses)
      .def("overlaps", &Signature::overlaps);
}

}  // namespace onekernel::python
