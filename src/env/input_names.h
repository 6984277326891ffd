#pragma once

#include "env/batch.h"

namespace dqn {

// Sets Spec::input_names. Returns `make_batch` if `names` is empty.
BatchMaker name_inputs(BatchMaker make_batch, std::vector<std::string> names);

// A range of an observation's entries that users see under one name.
struct NamedInput {
  std::string name;
  int64_t offset = 0;               // in the flat observation
  int64_t size = 1;                 // above 1 for an array whose entries are too many to list
  bool is_categorical = false;      // its values are codes, which have no order
  std::vector<std::string> labels;  // of the codes from 0, if they are strings
};

// All inputs in memory order, with those of each frame of a stack or history.
std::vector<NamedInput> list_inputs(const Spec& spec);

}  // namespace dqn
