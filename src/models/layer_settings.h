// The settings that may differ from layer to layer. The decoder has its sizes and its RoPE already.
#pragma once

#include "models/decoder.h"
#include "models/settings.h"

namespace onekernel {

void read_windows(Decoder& decoder, const Settings& settings);
void read_attention_scales(Decoder& decoder, const Settings& settings);
// For a family that has experts.
void read_mixture(Decoder& decoder, const Settings& settings);

}  // namespace onekernel
