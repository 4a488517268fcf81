// onekernel._core.dlpack: reads a call's tensors through DLPack's C interface. Asking 150 weights for their
// addresses and strides from Python takes longer than all the rest of a call.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <utility>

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

// From the first element to the end of the last.
std::uintptr_t bytes_of(const View& view) {
  std::int64_t last = 0;
  for (int axis = 0; axis < view.ndim; ++axis) {
    if (view.shape[axis] == 0) return 0;
    last += (view.shape[axis] - 1) * view.strides[axis];
  }
  return (last + 1) * (view.dtype.bits / 8);
}

struct Layout {
  nb::dlpack::device device;
  nb::dlpack::dtype dtype;
  int rank;
  std::uintptr_t bytes;
  // Where it was in the last call. Weights stay put, which saves making their integers again.
  std::uintptr_t address = 0;
  nb::object integer = nb::int_(0);
};

class Signature {
 public:
  Signature(nb::type_object type, const nb::list& tensors, std::vector<int> written)
      : type_(std::move(type)), exchange_(&exchange_of(type_)), written_(std::move(written)) {
    for (const nb::handle tensor : tensors) {
      const View view = view_of(tensor);
      layouts_.push_back({view.device, view.dtype, view.ndim, bytes_of(view)});
      for (int axis = 0; axis < view.ndim; ++axis) axes_.emplace_back(view.shape[axis], view.strides[axis]);
    }
    for (const int index : written_)
      require(index >= 0 && std::cmp_less(index, layouts_.size()), "there is no tensor {}", index);
  }

  nb::object addresses(const nb::list& tensors) {
    if (tensors.size() != layouts_.size()) return nb::none();
    nb::list found;
    auto layout = layouts_.begin();
    auto axes = axes_.cbegin();
    for (const nb::handle tensor : tensors) {
      const View view = view_of(tensor);
      bool same = view.device.device_type == layout->device.device_type &&
                  view.device.device_id == layout->device.device_id && view.dtype == layout->dtype &&
                  view.ndim == layout->rank;
      for (int axis = 0; same && axis < view.ndim; ++axis)
        same = *axes++ == std::pair(view.shape[axis], view.strides[axis]);
      if (!same) return nb::none();
      const std::uintptr_t address = std::bit_cast<std::uintptr_t>(view.data) + view.byte_offset;
      if (address != layout->address) {
        layout->integer = nb::int_(address);
        layout->address = address;
      }
      found.append(layout++->integer);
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
      const auto before = std::ranges::lower_bound(written, end(other), {}, begin) - written.begin();
      for (auto i = before - 1; i >= 0 && reach[i] > begin(other); --i)
        if (written[i] != other && end(written[i]) > begin(other)) pairs.emplace_back(written[i], other);
    }
    return pairs;
  }

 private:
  [[nodiscard]] View view_of(nb::handle tensor) const {
    if (!PyObject_TypeCheck(tensor.ptr(), reinterpret_cast<PyTypeObject*>(type_.ptr())))
      throw nb::type_error("an argument is not a tensor");
    View view;
    if (exchange_->view(tensor.ptr(), &view) != 0) throw nb::python_error();
    return view;
  }

  nb::type_object type_;
  const Exchange* exchange_;
  std::vector<int> written_;
  std::vector<Layout> layouts_;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes_;  // every tensor's sizes and strides, in a row
};

}  // namespace

void bind_dlpack(const nb::module_& m) {
  nb::class_<Signature>(m, "Signature")
      .def(nb::init<nb::type_object, const nb::list&, std::vector<int>>())
      .def("addresses", &Signature::addresses)
      .def("overlaps", &Signature::overlaps);
}

}  // namespace onekernel::python
