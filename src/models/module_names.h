// The lists of modules in a quantization_config.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "models/json.h"

namespace onekernel {

class ModuleNames {
 public:
  // A run of whole parts of a module's name, as "mlp.gate" is, or a class such as "Linear".
  void add(std::string name) { plain_.insert(std::move(name)); }
  // One of Python's regular expressions, for the start of a name. `origin` is blamed for it.
  void add_expression(std::string expression, const Json& origin);
  // Each item is a name, an expression after "re:", or an expression for a run of whole parts. The list may
  // be missing.
  void add_list(const Json& list);

  [[nodiscard]] bool has_class(const std::string& name) const { return plain_.contains(name); }
  // Refuses an expression whose syntax is unknown, or that uses up `steps`.
  [[nodiscard]] bool has(const std::string& module, std::int64_t& steps) const;

 private:
  std::set<std::string> plain_;
  std::vector<std::pair<std::string, Json>> expressions_;
};

}  // namespace onekernel
