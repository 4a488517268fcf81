#include "compiler/rewriter.h"

#include "base/check.h"
#include "ir/print.h"

namespace onekernel {

Value Rewriter::copy_of(Value old) {
  if (copies_[old] != kNotCopied) return copies_[old];
  Node node = from_[old];
  for (Value& input : node.inputs) input = copy_of(input);
  return copies_[old] = to_.append(std::move(node));
}

Graph Rewriter::run(const Rule& rule) {
  for (Value old = 0; old < from_.size(); ++old) {
    if (!uses_.live(old) || copies_[old] != kNotCopied) continue;
    to_.set_scope(from_[old].scope);
    const std::optional<Value> replacement = rule(old);
    copies_[old] = replacement ? *replacement : copy_of(old);
    if (to_[copies_[old]].type != from_[old].type)
      fail<InternalError>("a rewrite turned {} into {}", to_string(from_[old].type),
                          to_string(to_[copies_[old]].type));
  }
  for (const auto& [name, value] : from_.outputs()) to_.output(name, copies_[value]);
  return std::move(to_);
}

}  // namespace onekernel
