// Decides which part of each value a rank computes. It knows no layers: a matmul is split by its input's
// columns if that input can be had in parts, and any other value is split as its users want it.
#pragma once

#include <vector>

#include "ir/portion.h"

namespace onekernel {

enum class Split : std::uint8_t {
  unused,    // or used only as a matrix
  kept,      // each rank computes its portion, and keeps it
  gathered,  // and sends it to all the others, since they want more
  summed,    // a matmul over a portion of its input, so each rank has a term of the whole result
};

struct Division {
  Split split = Split::unused;
  // If it is summed, that of its input. If it is gathered, it may reach past the end.
  Portion portion;
};

// For each value. Throws InputError if a number of heads or columns does not divide.
std::vector<Division> choose_portions(const Graph& graph, int ranks);

// Whether its operand's portion is found through an index map.
bool is_view(const Node& node);

// Whether that input is read as a packed matrix.
bool is_matrix_input(const Node& node, int input);

// What a node that is no view wants of an input, which may be a matrix.
Portion wanted_of(const Graph& graph, const Node& node, int input, const Division& division, int ranks);

}  // namespace onekernel
