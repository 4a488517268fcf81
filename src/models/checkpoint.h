// The tensors in a Hugging Face folder, in one file or in shards.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "models/safetensors.h"
#include "onekernel/model.h"

namespace onekernel {

// Reads headers only. With an index, only the shards that it names are opened. `how_to_convert` is the advice
// for a folder that has only pickled weights.
StoredTensors open_checkpoint(
    const std::filesystem::path& folder,
    std::string_view how_to_convert =
        "convert it by loading the model in transformers and calling save_pretrained");

// Whether two tensors hold the same values. It stops reading at the first difference.
bool same_values(const StoredTensor& a, const StoredTensor& b);

// Checks that the tensors are exactly the graph's weights, apart from those whose names end in one of
// `harmless_endings`, and serves them from their files. It passes over the weights that are
// `served_elsewhere`.
std::shared_ptr<const WeightSource> stored_weights(
    const Graph& graph, StoredTensors tensors, std::span<const std::string_view> harmless_endings,
    const std::function<bool(const std::string&)>& served_elsewhere = {});

}  // namespace onekernel
