// onekernel._core.dlpack: reads a call's tensors from C. Asking 150 weights for their addresses and strides
// from Python takes longer than all the rest of a call. DLPack says what a tensor is, and libtorch's own
// functions only confirm more quickly that it is as it was.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "base/check.h"
#include "base/util.h"
#include "bindings.h"
#include "torch_abi.h"

namespace onekernel::python {
namespace {

namespace nb = nanobind;
using View = nb::dlpack::dltensor;

// A call with more outputs moves its addresses once.
constexpr std::size_t kRoomForOutputs = 8;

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

void* address_of(const View& view) { return static_cast<char*>(view.data) + view.byte_offset; }

struct Layout {
  nb::dlpack::device device;
  nb::dlpack::dtype dtype;
  int rank;
  int first_axis;
  std::uintptr_t bytes;
  std::optional<TorchAbi::Kind> kind;  // if libtorch and DLPack agreed on the tensor
};

class Signature {
 public:
  Signature(nb::type_object type, const nb::sequence& tensors, std::vector<int> written)
      : type_(std::move(type)), exchange_(&exchange_of(type_)), written_(std::move(written)) {
    for (const nb::handle tensor : tensors) {
      check_type(tensor);
      const View view = view_of(tensor);
      Layout& layout =
          layouts_.emplace_back(Layout{view.device, view.dtype, view.ndim, count_of(axes_), bytes_of(view)});
      for (int axis = 0; axis < view.ndim; ++axis) axes_.emplace_back(view.shape[axis], view.strides[axis]);
      if (layouts_.size() == 1) abi_ = TorchAbi::find(tensor);
      TorchAbi::Reading read{};
      if (abi_ && abi_->read(tensor, read) && read.kind.rank == view.ndim &&
          has_axes(layout, read.sizes, read.strides) && read.address == address_of(view))
        layout.kind = read.kind;
    }
    for (const int index : written_)
      require(index >= 0 && std::cmp_less(index, layouts_.size()), "there is no tensor {}", index);
  }

  // Bindings are built for size, which would leave calls in this loop.
  [[nodiscard, gnu::flatten]] std::optional<Addresses> addresses(nb::handle sequence) const {
    const auto tensors = nb::steal<nb::tuple>(PySequence_Tuple(sequence.ptr()));
    if (!tensors.is_valid()) throw nb::python_error();
    if (tensors.size() != layouts_.size()) return std::nullopt;
    const int count = count_of(layouts_);
    const PyTypeObject* checked = nullptr;
    Addresses found;
    found.pointers.reserve(count + kRoomForOutputs);
    for (int i = 0; i < count; ++i) {
      const nb::handle tensor = PyTuple_GetItem(tensors.ptr(), i);
      if (std::exchange(checked, Py_TYPE(tensor.ptr())) != Py_TYPE(tensor.ptr())) check_type(tensor);
      const std::optional<void*> address = address_if_same(tensor, layouts_[i]);
      if (!address) return std::nullopt;
      found.pointers.push_back(*address);
    }
    return found;
  }

  [[nodiscard]] bool is_quick() const {
    return std::ranges::all_of(layouts_, [](const Layout& layout) { return layout.kind.has_value(); });
  }

  [[nodiscard]] std::vector<std::pair<int, int>> overlaps(const Addresses& given) const {
    const std::vector<void*>& addresses = given.pointers;
    require(addresses.size() == layouts_.size(), "{} addresses for {} tensors", addresses.size(),
            layouts_.size());
    const auto begin = [&](int index) { return std::bit_cast<std::uintptr_t>(addresses[index]); };
    const auto end = [&](int index) { return begin(index) + layouts_[index].bytes; };
    std::vector<int> written = written_;
    std::erase_if(written, [&](int index) { return layouts_[index].bytes == 0; });
    std::ranges::sort(written, {}, begin);
    // The furthest end so far, which tells a search downwards when to stop.
    std::vector<std::uintptr_t> reach(written.size());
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
  void check_type(nb::handle tensor) const {
    if (!PyObject_TypeCheck(tensor.ptr(), reinterpret_cast<PyTypeObject*>(type_.ptr())))
      throw nb::type_error("an argument is not a tensor");
  }

  [[nodiscard]] bool has_axes(const Layout& layout, const std::int64_t* sizes,
                              const std::int64_t* strides) const {
    for (int axis = 0; axis < layout.rank; ++axis)
      if (axes_[layout.first_axis + axis] != std::pair(sizes[axis], strides[axis])) return false;
    return true;
  }

  [[nodiscard]] std::optional<void*> address_if_same(nb::handle tensor, const Layout& layout) const {
    TorchAbi::Reading read;
    if (abi_ && layout.kind && abi_->read(tensor, read) && read.kind == *layout.kind &&
        has_axes(layout, read.sizes, read.strides))
      return read.address;
    const View view = view_of(tensor);
    const bool same = view.device.device_type == layout.device.device_type &&
                      view.device.device_id == layout.device.device_id && view.dtype == layout.dtype &&
                      view.ndim == layout.rank && has_axes(layout, view.shape, view.strides);
    return same ? std::optional(address_of(view)) : std::nullopt;
  }

  [[nodiscard]] View view_of(nb::handle tensor) const {
    View view;
    if (exchange_->view(tensor.ptr(), &view) != 0) throw nb::python_error();
    return view;
  }

  nb::type_object type_;
  const Exchange* exchange_;
  std::optional<TorchAbi> abi_;
  std::vector<int> written_;
  std::vector<Layout> layouts_;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes_;  // every tensor's sizes and strides, in a row
};

}  // namespace

void bind_dlpack(const nb::module_& m) {
  nb::class_<Signature>(m, "Signature")
      .def(nb::init<nb::type_object, const nb::sequence&, std::vector<int>>())
      .def("addresses", &Signature::addresses)
      .def_prop_ro("is_quick", &Signature::is_quick)
      .def("overlaps", &Signature::overlaps);
}

}  // namespace onekernel::python
