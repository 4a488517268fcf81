#include "models/coded_tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/check.h"
#include "base/util.h"
#include "models/printable.h"

namespace onekernel {
namespace {

constexpr std::int64_t kCodesPerWord = 8;

using FormatNames = std::initializer_list<std::string_view>;

// A tensor that has been taken out of the checkpoint.
struct TakenTensor {
  std::string name;
  StoredTensor stored;

  [[noreturn]] void refuse(std::string_view complaint) const {
    fail<InputError>("{}: tensor {} {}", stored.file->name(), name, complaint);
  }
  [[noreturn]] void refuse_shape(std::string_view implied) const {
    refuse(fmt::format("has shape {}, but config.json implies {}", shape_text(stored.dims), implied));
  }
  const TakenTensor& of_format(FormatNames formats) const {
    if (std::ranges::find(formats, stored.format) == formats.end())
      refuse(fmt::format("is {}, which is not supported (supported: {})", stored.format,
                         fmt::join(formats, ", ")));
    return *this;
  }
  const TakenTensor& of_shape(const Dims& dims) const {
    if (stored.dims != dims) refuse_shape(shape_text(dims));
    return *this;
  }
  [[nodiscard]] std::vector<std::int64_t> integers() const {
    if (of_format({"I32", "I64"}).stored.format == "I64")
      return read_raw<std::int64_t>(stored, 0, stored.bytes / 8);
    const auto narrow = read_raw<std::int32_t>(stored, 0, stored.bytes / 4);
    return {narrow.begin(), narrow.end()};
  }
};

// Makers differ in which axes of size 1 they keep.
Dims squeezed(Dims dims) {
  std::erase(dims, 1);
  return dims;
}

class MatrixTaker {
 public:
  MatrixTaker(StoredTensors& tensors, const MatrixUse& use, std::span<const Scheme> schemes)
      : tensors_(tensors),
        use_(use),
        schemes_(schemes),
        is_stack_(use.dims.size() == 3),
        rows_(use.dims.rbegin()[1]),
        columns_(use.dims.back()),
        // transformers' stacks are parameters, and compressed-tensors' are modules.
        weight_(is_stack_ && (has(use.name + ".weight") || has(use.name + ".weight_packed"))
                    ? use.name + ".weight"
                    : use.name) {}

  std::optional<CodedMatrix> take() {
    const auto plain = tensors_.find(weight_);
    if (allows(Packing::fp8) && plain != tensors_.end() && !plain->second.dtype) return take_fp8();
    if (allows(Packing::compressed) && has(weight_ + "_packed")) return take_compressed();
    if (allows(Packing::mxfp4) && is_stack_ && has(weight_ + "_blocks")) return take_mxfp4();
    for (const Packing packing : {Packing::gptq, Packing::awq})
      if (allows(packing) && !is_stack_ && has(use_.module + ".qweight")) return take_by_input(packing);
    return std::nullopt;
  }

 private:
  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] bool allows(Packing packing) const {
    return std::ranges::find(schemes_, packing, &Scheme::packing) != schemes_.end();
  }
  [[nodiscard]] Dims stacked(Dims dims) const {
    if (is_stack_) dims.insert(dims.begin(), use_.dims[0]);
    return dims;
  }

  TakenTensor tensor(const std::string& name) {
    auto entry = tensors_.extract(name);
    require(!entry.empty(), "the checkpoint is missing tensor {}, which quantization_config calls for", name);
    return {name, std::move(entry.mapped())};
  }

  // Some makers write a tensor of zeros for what a matrix does not have.
  void drop_if_zero(const std::string& name) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.bytes > 8 * rows_ * columns_) return;
    const auto bytes = read_raw<std::uint8_t>(found->second, 0, found->second.bytes);
    if (std::ranges::all_of(bytes, [](std::uint8_t byte) { return byte == 0; })) tensors_.erase(found);
  }

  // The scheme that gives the scales their shape.
  [[nodiscard]] CodedMatrix fit(Packing packing, const TakenTensor& scales) const {
    std::optional<CodedMatrix> found;
    std::vector<std::string> shapes;
    for (const Scheme& scheme : schemes_) {
      if (scheme.packing != packing) continue;
      // A gate and an up that were quantised apart, and then joined, each start with a block.
      for (int parts = 1; parts <= (rows_ / use_.parts % scheme.block_rows == 0 ? 1 : use_.parts); ++parts) {
        CodedMatrix matrix{scheme, (is_stack_ ? use_.dims[0] : 1) * parts, rows_ / parts, columns_};
        Dims dims = {parts * ceil_div(matrix.rows, scheme.block_rows),
                     ceil_div(columns_, scheme.block_columns)};
        if (matrix.is_by_input()) std::swap(dims[0], dims[1]);
        intern(shapes, shape_text(stacked(dims)));
        if (squeezed(scales.stored.dims) != squeezed(stacked(dims))) continue;
        if (!found) found = matrix;
        if (blocks_of(*found) != blocks_of(matrix))
          scales.refuse("has a shape that blocks of two sizes would give, so its meaning is unclear");
        found->scheme.needs_zeros &= scheme.needs_zeros;
        found->scheme.reordered &= scheme.reordered;
      }
    }
    if (!found) scales.refuse_shape(fmt::format("{}", fmt::join(shapes, " or ")));
    found->scales = scales.stored;
    return *found;
  }

  static Dims blocks_of(const CodedMatrix& matrix) {
    return {matrix.rows, std::min(matrix.rows, matrix.scheme.block_rows),
            std::min(matrix.columns, matrix.scheme.block_columns)};
  }

  // Such a matrix may be square, and then nothing would tell which way it lies.
  void refuse_if_transposed(const TakenTensor& codes) const {
    if (use_.is_transposed)
      codes.refuse("is quantised, which is not supported for a matrix stored transposed");
  }

  CodedMatrix take_fp8() {
    const TakenTensor codes = tensor(weight_);
    codes.of_format({"F8_E4M3", "BF16", "F16", "F32"});
    refuse_if_transposed(codes);
    // Despite its name, the first multiplies too.
    const TakenTensor scales = tensor(weight_ + (has(weight_ + "_scale_inv") ? "_scale_inv" : "_scale"));
    CodedMatrix matrix = fit(Packing::fp8, scales.of_format({"BF16", "F16", "F32", "F8_E8M0"}));
    matrix.codes = codes.of_shape(use_.dims).stored;
    drop_if_zero(weight_ + "_zero_point");
    take_order(matrix, weight_ + "_g_idx");
    return matrix;
  }

  CodedMatrix take_mxfp4() {
    const std::int64_t blocks = ceil_div(columns_, 32);
    const TakenTensor codes = tensor(weight_ + "_blocks");
    if (columns_ % 32 != 0) codes.refuse(fmt::format("cannot hold {} inputs in blocks of 32", columns_));
    CodedMatrix matrix = fit(Packing::mxfp4, tensor(weight_ + "_scales").of_format({"U8"}));
    matrix.codes = codes.of_format({"U8"}).of_shape(stacked({rows_, blocks, 16})).stored;
    return matrix;
  }

  CodedMatrix take_compressed() {
    const TakenTensor codes = tensor(weight_ + "_packed");
    refuse_if_transposed(codes);
    codes.of_format({"I32"}).of_shape(stacked({rows_, ceil_div(columns_, kCodesPerWord)}));
    CodedMatrix matrix =
        fit(Packing::compressed, tensor(weight_ + "_scale").of_format({"BF16", "F16", "F32"}));
    matrix.codes = codes.stored;

    if (has(weight_ + "_shape")) {
      const TakenTensor shape = tensor(weight_ + "_shape");
      // A stack has those of the matrices that it was made from, which the codes' shape settles well enough.
      if (!is_stack_ && shape.of_shape({2}).integers() != use_.dims)
        shape.refuse(fmt::format("holds {}, but config.json implies {}", shape_text(shape.integers()),
                                 shape_text(use_.dims)));
    }
    if (matrix.scheme.needs_zeros || has(weight_ + "_zero_point")) {
      const TakenTensor zeros = tensor(weight_ + "_zero_point");
      const bool is_packed = zeros.of_format({"I32", "I8"}).stored.format == "I32";
      if (is_packed && is_stack_ && rows_ / use_.parts % kCodesPerWord != 0)
        zeros.refuse("is packed for experts whose size is not a multiple of 8, which is not supported");
      matrix.zeros = zeros
                         .of_shape(is_packed ? stacked({ceil_div(rows_, kCodesPerWord),
                                                        ceil_div(columns_, matrix.scheme.block_columns)})
                                             : matrix.scales.dims)
                         .stored;
    }
    take_order(matrix, weight_ + "_g_idx");
    return matrix;
  }

  CodedMatrix take_by_input(Packing packing) {
    const TakenTensor codes = tensor(use_.module + ".qweight");
    const bool is_gptq = packing == Packing::gptq;
    if (rows_ % kCodesPerWord != 0 || (is_gptq && columns_ % kCodesPerWord != 0))
      codes.refuse(fmt::format("cannot hold a matrix of shape {} in whole words", shape_text(use_.dims)));
    const std::int64_t words = rows_ / kCodesPerWord;
    codes.of_format({"I32"}).of_shape(is_gptq ? Dims{columns_ / kCodesPerWord, rows_}
                                              : Dims{columns_, words});
    CodedMatrix matrix = fit(packing, tensor(use_.module + ".scales").of_format({"BF16", "F16", "F32"}));
    matrix.codes = codes.stored;
    matrix.zeros = tensor(use_.module + ".qzeros")
                       .of_format({"I32"})
                       .of_shape({ceil_div(columns_, matrix.scheme.block_columns), words})
                       .stored;
    if (is_gptq) take_order(matrix, use_.module + ".g_idx");
    if (!use_.has_bias) drop_if_zero(use_.module + ".bias");
    return matrix;
  }

  // The tensor gives each column's group.
  void take_order(CodedMatrix& matrix, const std::string& name) {
    const std::int64_t size = matrix.scheme.block_columns;
    if (!has(name) && (!matrix.scheme.reordered || size >= columns_)) return;
    const TakenTensor indices = tensor(name);
    indices.of_shape(stacked({use_.parts * columns_}));
    const std::vector<std::int64_t> groups = indices.integers();
    // compressed-tensors leaves -1 where it has chosen no order.
    if (name.ends_with("_g_idx") && std::ranges::count(groups, -1) == std::ssize(groups)) return;
    bool is_trivial = true;
    for (std::int64_t i = 0; i < std::ssize(groups); ++i) is_trivial &= groups[i] == i % columns_ / size;
    if (is_trivial) return;
    if (use_.role == MatrixRole::expert)
      indices.refuse("reorders the columns: act-order is not supported for experts");

    ColumnOrder order(columns_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::int32_t column) { return groups[column]; });
    for (std::int64_t i = 0; i < columns_; ++i)
      if (groups[order[i]] != i / size)
        indices.refuse(fmt::format("is damaged: it does not put {} columns in each of the groups 0 to {}",
                                   std::min(size, columns_), (columns_ - 1) / size));
    matrix.order = std::make_shared<const ColumnOrder>(std::move(order));
  }

  StoredTensors& tensors_;
  const MatrixUse& use_;
  std::span<const Scheme> schemes_;
  bool is_stack_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::string weight_;  // which most makers start their tensors' names with
};

}  // namespace

std::optional<CodedMatrix> take_coded_matrix(StoredTensors& tensors, const MatrixUse& use,
                                             std::span<const Scheme> schemes) {
  return MatrixTaker(tensors, use, schemes).take();
}

bool has_packed_codes(const StoredTensors& tensors, const std::string& module) {
  return tensors.contains(module + ".qweight") || tensors.contains(module + ".weight_packed");
}

void refuse_coded_tensors(const StoredTensors& tensors) {
  for (const auto& [name, tensor] : tensors)
    if (name.ends_with(".qweight") || name.ends_with(".weight_packed") || name.ends_with("_proj_blocks") ||
        tensor.format == "F8_E4M3")
      fail<InputError>("{}: tensor {} is quantised, but config.json has no quantization_config that says how",
                       tensor.file->name(), printable(name));
}

}  // namespace onekernel
