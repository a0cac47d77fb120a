// Joining copies.
#include "copies.hpp"

namespace poplar {
namespace detail {

// The most debug names that the label of a joint copy has.
static const size_t MOST_NAMES = 3;

bool CopyBatch::isWritten(const Tensor &tensor) {
  const vector<Variable *> sources = variablesOf(tensor);
  if (std::none_of(sources.begin(), sources.end(),
                   [&](Variable *own) { return targets.count(own); }))
    return false;
  for (; listed < copies.size(); ++listed)
    for (const Run &run : runsOf(copies[listed]->tensors[1]))
      written[run.variable].paint(run.begin, run.begin + run.size, 0);
  bool meets = false;
  eachRun(tensor, 0, tensor.numElements(), [&](const Run &run) {
    written[run.variable].each(run.begin, run.begin + run.size,
                               [&](size_t, size_t, unsigned) { meets = true; });
  });
  return meets;
}

bool CopyBatch::canTake(const Node &copy) {
  return copies.empty() || !(isWritten(copy.tensors[0]) || isWritten(copy.tensors[1]));
}

void CopyBatch::add(const Node &copy) {
  copies.push_back(&copy);
  for (Variable *target : variablesOf(copy.tensors[1]))
    targets.insert(target);
}

vector<Step> CopyBatch::take() {
  vector<Step> steps;
  // Views of one variable may differ in type, so only neighbours are joined and the order is kept.
  for (size_t first = 0, end = 0; first < copies.size(); first = end) {
    const Tensor &target = copies[first]->tensors[1];
    vector<Tensor> ends[2];
    vector<string> names;
    for (; end < copies.size() && copies[end]->tensors[1].elementType() == target.elementType();
         ++end) {
      const string &name = copies[end]->step.label;
      if (!name.empty() && names.size() < MOST_NAMES &&
          !std::count(names.begin(), names.end(), name))
        names.push_back(name);
      for (int side : {0, 1})
        ends[side].push_back(copies[end]->tensors[side].flatten());
    }
    string label;
    for (const string &name : names)
      label += (label.empty() ? "" : " + ") + name;
    const bool isAlone = end == first + 1;
    Step step("copy", {label, copies[first]->step.where},
              "copy(" + target.getVarStr() + (isAlone ? ")" : ", ...)"));
    steps.push_back(step.tensor("in", isAlone ? copies[first]->tensors[0] : concat(ends[0]))
                        .tensor("out", isAlone ? target : concat(ends[1])));
  }
  *this = CopyBatch();
  return steps;
}

} // namespace detail
} // namespace poplar
