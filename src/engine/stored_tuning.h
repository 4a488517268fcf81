// The winners of `tune`, in the cache folder. Each is a small JSON file, whose name has a digest of the
// program and its target, and one of the device.
#pragma once

#include <filesystem>
#include <string>

#include "engine/placement.h"

namespace onekernel {

// Throws InputError if there is no place for the cache.
std::filesystem::path tuning_path(const Placement& placement, const EngineOptions& options);

// Both throw InputError if the folder cannot be written. The second says whether there was an entry.
void store_tuning(const std::filesystem::path& path, const std::string& device, const Tuning& tuning);
bool remove_tuning(const std::filesystem::path& path);

// Plans again with these choices. Throws InputError, and then changes nothing.
void retune(Placement& placement, const std::string& choices);

// Does so with the stored ones and adds a notice, unless the options turn that off, or the placement has
// drafts or choices already. An entry that cannot be used gives only a notice. Without a device's name, it
// takes the latest entry of any device.
void use_stored_tuning(Placement& placement, const EngineOptions& options);

}  // namespace onekernel
