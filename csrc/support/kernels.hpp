// Loops over whole masks, with AVX2 where the processor that runs them has it.
#pragma once

#include <span>

#include "support/counts.hpp"

namespace maskahead {

void or_into(u32* row, const u32* bits, std::size_t num_words);

// Overwrites with `fill` each logit whose bit is clear, or that lies past the mask.
// Logits are handled as bit patterns, so one routine serves every 16-bit float format.
void apply_mask(u32* logits, std::size_t num_logits, std::span<const u32> mask, u32 fill);
void apply_mask(u16* logits, std::size_t num_logits, std::span<const u32> mask, u16 fill);

}  // namespace maskahead
