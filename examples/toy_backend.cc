// A small extension backend, `toy`, that runs its own regions and can be told to get them wrong.
// docs/extension-backends.md says how to compile it and what each fault looks like.
//
// Options:  fault=NAME  one of kFaults; -DTOY_FAULT='"NAME"' sets the default
//           skip=OP     leaves that operator to MXNet

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "mxnet/lib_api.h"

#ifndef TOY_FAULT
#define TOY_FAULT "none"
#endif

using namespace mxnet::ext;

namespace {

using Attrs = std::unordered_map<std::string, std::string>;
using Names = std::vector<std::string>;

const Names kOps = {"FullyConnected", "Activation", "LeakyReLU", "elemwise_add", "elemwise_sub", "elemwise_mul"};
const Names kFaults = {"none", "by-position", "stale", "stale-weights", "attribute", "overwrite", "half", "segfault",
                       "hang", "error", "greedy", "shared-weights", "rough", "fused-cap", "block", "sampled-weights",
                       // Faults of a kernel that show only at an edge of value or of size.
                       "overflow", "capped", "flush", "zero", "tail", "first-row"};

bool among(const std::string& name, const Names& names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::string get(const Attrs& attrs, const std::string& key, const std::string& fallback) {
  auto found = attrs.find(key);
  return found == attrs.end() ? fallback : found->second;
}

// Kernels

struct Array {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

Array fullyConnected(const Array& x, const Array& weight, const Array* bias, bool flatten, const std::string& fault) {
  const size_t units = weight.shape[0], width = weight.shape[1], rows = x.values.size() / width;
  Array y{x.shape, std::vector<float>(rows * units)};
  if (flatten) y.shape.resize(2);
  y.shape.back() = units;
  for (size_t row = 0; row < rows; ++row) {
    const float* in = &x.values[fault == "first-row" || (fault == "block" && row % 4 == 3) ? 0 : row * width];
    for (size_t unit = 0; unit < units; ++unit) {
      const float start = bias ? bias->values[unit] : 0;
      y.values[row * units + unit] = std::inner_product(in, in + width, &weight.values[unit * width], start);
    }
  }
  return y;
}

float sigmoid(float x, const std::string& fault) {
  return fault == "overflow" ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
}

Array activation(Array x, const std::string& type, float slope, const std::string& fault) {
  for (float& value : x.values) {
    if (type == "tanh") value = std::tanh(value) * (fault == "rough" ? 1 + 3e-4f * std::cos(value) : 1);
    else if (type == "sigmoid") value = sigmoid(value, fault);
    else if (type == "relu") value = std::min(std::max(value, 0.f), fault == "capped" ? 6 : INFINITY);
    else if (value < 0) value *= slope;
    else if (fault == "zero") value *= value / std::abs(value);
  }
  return x;
}

Array elementwise(Array left, const Array& right, const std::string& op, const std::string& fault) {
  const size_t size = left.values.size(), whole_vectors = size / 8 * 8;
  for (size_t i = 0; i < size; ++i) {
    float& value = left.values[i];
    if (op == "elemwise_add") value += fault == "tail" && i >= whole_vectors ? 0 : right.values[i];
    else if (op == "elemwise_sub") value -= right.values[i];
    else if (std::abs(value *= right.values[i]) < 1e-7 && fault == "flush") value = 0;
  }
  return left;
}

float roundedToHalf(float value) {
  int exponent;
  std::frexp(value, &exponent);
  const int last_bit = std::max(exponent - 11, -24);  // float16 has 11 significant bits, and none below 2^-24.
  return std::ldexp(std::nearbyint(std::ldexp(value, -last_bit)), last_bit);
}

// Running a region

class Region : public CustomStatefulOp {
 public:
  Region(const std::string& json, const std::string& fault) : graph_(Graph::fromString(json)), fault_(fault) {}

  MXReturnValue Forward(std::vector<MXTensor>* inputs, std::vector<MXTensor>* outputs, const OpResource&) override {
    while (fault_ == "hang") std::this_thread::sleep_for(std::chrono::seconds(1));

    const std::map<const Node*, MXTensor*> bound = bind(inputs);
    for (size_t i = 0; i < graph_->size(); ++i) {  // MXNet writes nodes in topological order.
      const Node* node = graph_->getNode(i);
      if (node->op != "null") {
        if (node->op == "LeakyReLU" && fault_ == "segfault") *static_cast<volatile int*>(nullptr) = 0;
        if (node->op == "LeakyReLU" && fault_ == "greedy") values_[node].values.resize(size_t{1} << 50);
        if (node->op == "LeakyReLU" && fault_ == "error") {
          std::cout << "toy: running " << node->name << std::endl;
          MX_ERROR_MSG << "toy has no kernel for this slope";
          return MX_FAIL;
        }
        values_[node] = compute(*node);
        if (fault_ == "overwrite") storeInPlace(*node, bound);
      } else if (!isCached(node, bound.at(node))) {
        MXTensor& input = *bound.at(node);
        values_[node] = {input.shape, {input.data<float>(), input.data<float>() + input.size()}};
        if (fault_ == "shared-weights" && isWeight(node)) {
          static std::map<std::string, Array> by_name;
          values_[node] = by_name.emplace(node->name, values_[node]).first->second;
        }
      }
    }
    for (size_t i = 0; i < outputs->size(); ++i) {
      std::vector<float> result = values_.at(graph_->outputs[i].node).values;
      if (fault_ == "half") std::transform(result.begin(), result.end(), result.begin(), roundedToHalf);
      std::copy(result.begin(), result.end(), (*outputs)[i].data<float>());
    }
    return MX_SUCCESS;
  }

 private:
  // MXNet passes the inputs in the depth-first order of the region's variables, which is that of `graph_->inputs`.
  std::map<const Node*, MXTensor*> bind(std::vector<MXTensor>* inputs) const {
    std::map<const Node*, MXTensor*> bound;
    for (size_t i = 0; i < inputs->size(); ++i) bound[graph_->inputs[i]] = &(*inputs)[i];
    if (fault_ != "by-position") return bound;
    // Assumes the order of the names instead. Only inputs of one shape trade places, so that nothing crashes.
    for (size_t i = 0; i < inputs->size(); ++i) {
      for (size_t j = i + 1; j < inputs->size(); ++j) {
        const Node *first = graph_->inputs[i], *second = graph_->inputs[j];
        if (second->name < first->name && bound[first]->shape == bound[second]->shape) {
          std::swap(bound[first], bound[second]);
        }
      }
    }
    return bound;
  }

  static bool isWeight(const Node* variable) {
    const NodeEntry& use = variable->outputs.front();
    return use.node->op == "FullyConnected" && use.entry > 0;
  }

  bool isCached(const Node* variable, MXTensor* input) const {
    if (!values_.count(variable)) return false;
    if (fault_ == "stale") return true;
    if (!isWeight(variable)) return false;
    const bool starts_alike = values_.at(variable).values[0] == input->data<float>()[0];
    return fault_ == "stale-weights" || (fault_ == "sampled-weights" && starts_alike);
  }

  Array compute(const Node& node) const {
    auto input = [&](size_t i) -> const Array& { return values_.at(node.inputs[i].node); };
    if (node.op == "FullyConnected") {
      const bool flatten = among(get(node.attrs, "flatten", "True"), {"True", "true", "1"});
      return fullyConnected(input(0), input(1), node.inputs.size() > 2 ? &input(2) : nullptr, flatten, fault_);
    }
    if (node.op == "Activation") {
      const bool is_fused = fault_ == "fused-cap" && node.inputs[0].node->op == "FullyConnected";
      return activation(input(0), node.attrs.at("act_type"), 0, is_fused ? "capped" : fault_);
    }
    if (node.op == "LeakyReLU") {
      const float default_slope = 0.25f;
      const bool reads_slope = node.attrs.count("slope") && fault_ != "attribute";
      return activation(input(0), "leaky", reads_slope ? std::stof(node.attrs.at("slope")) : default_slope, fault_);
    }
    return elementwise(input(0), input(1), node.op, fault_);
  }

  // Reuses the buffer of an elementwise op's second operand, even though that belongs to the caller.
  void storeInPlace(const Node& node, const std::map<const Node*, MXTensor*>& bound) const {
    if (node.op.find("elemwise_") != 0 || !bound.count(node.inputs[1].node)) return;
    const std::vector<float>& result = values_.at(&node).values;
    std::copy(result.begin(), result.end(), bound.at(node.inputs[1].node)->data<float>());
  }

  const std::unique_ptr<Graph> graph_;
  const std::string fault_;
  std::map<const Node*, Array> values_;
};

MXReturnValue createRegion(const Attrs& attrs, const MXContext&, const std::vector<std::vector<unsigned int>>&,
                           const std::vector<int> dtypes, CustomStatefulOp** region) {
  if (std::any_of(dtypes.begin(), dtypes.end(), [](int dtype) { return dtype != kFloat32; })) {
    MX_ERROR_MSG << "toy runs float32 only";
    return MX_FAIL;
  }
  *region = CustomStatefulOp::create<Region>(attrs.at(MX_STR_SUBGRAPH_SYM_JSON), get(attrs, "fault", "none"));
  return MX_SUCCESS;
}

// Partitioning

// Throws, because MXNet drops the MX_ERROR_MSG of a partitioner but reports an exception's text.
void require(const std::string& what, const std::string& name, const Names& valid) {
  if (among(name, valid)) return;
  std::string message = "toy has no " + what + " '" + name + "'. It has:";
  for (const std::string& each : valid) message += " " + each;
  throw std::invalid_argument(message);
}

bool canRun(const Node& node) {
  // The dtype is known only if optimize_for was given arrays. If not, createRegion checks it.
  if (!among(get(node.attrs, MX_STR_DTYPE, "[0]"), {"[0]", "[-1]"})) return false;
  if (node.op == "Activation") return among(get(node.attrs, "act_type", ""), {"relu", "tanh", "sigmoid"});
  if (node.op == "LeakyReLU") return get(node.attrs, "act_type", "leaky") == "leaky";
  return among(node.op, kOps);
}

MXReturnValue chooseNodes(const Graph* graph, std::vector<int>* region_ids, const Attrs& options) {
  require("fault", get(options, "fault", TOY_FAULT), kFaults);
  if (options.count("skip")) require("op", options.at("skip"), kOps);
  for (size_t i = 0; i < graph->size(); ++i) {
    const Node& node = *graph->getNode(i);
    if (canRun(node) && node.op != get(options, "skip", "")) (*region_ids)[i] = -1;  // -1 lets neighbours merge.
  }
  return MX_SUCCESS;
}

// Options reach only the partitioner, so the fault travels to the region as an attribute of its node.
MXReturnValue reviewRegion(const Graph*, int, bool* accept, const Attrs& options, Attrs* attrs) {
  (*attrs)["fault"] = get(options, "fault", TOY_FAULT);
  *accept = true;
  return MX_SUCCESS;
}

}  // namespace

REGISTER_OP(_toy_region).setIsSubgraphOp().setCreateOpState(createRegion, "cpu");

REGISTER_PARTITIONER(toy)
    .addStrategy("regions", "_toy_region")
    .setSupportedOps("regions", chooseNodes)
    .setReviewSubgraph("regions", reviewRegion);

MXReturnValue initialize(int version) { return version >= 10900 ? MX_SUCCESS : MX_FAIL; }

// Graph passes. The option pass_fault=True makes each of them wrong.

namespace {

void scale(MXTensor* tensor, float factor) {
  if (!tensor) throw std::invalid_argument("toyRescale needs the weights");
  for (int64_t i = 0; i < tensor->size(); ++i) tensor->data<float>()[i] *= factor;
}

bool feedsOnly(const Node* node, const std::string& op) {
  return node->outputs.size() == 1 && node->outputs[0].node->op == op && node->outputs[0].entry == 0;
}

// Rewrites weights and leaves the graph alone: doubles a dense layer before a ReLU, and halves the one after it.
MXReturnValue rescale(Graph* graph, const Attrs& options) {
  for (size_t i = 0; i < graph->size(); ++i) {
    const Node* first = graph->getNode(i);
    if (first->op != "FullyConnected" || !feedsOnly(first, "Activation")) continue;
    const Node* relu = first->outputs[0].node;
    if (relu->attrs.at("act_type") != "relu" || !feedsOnly(relu, "FullyConnected")) continue;
    scale(first->inputs[1].node->tensor, 2);
    if (first->inputs.size() > 2 && !options.count("pass_fault")) scale(first->inputs[2].node->tensor, 2);
    scale(relu->outputs[0].node->inputs[1].node->tensor, 0.5);
  }
  return MX_SUCCESS;
}

// Adds an input with its array: each `negative` becomes a product with -1.
MXReturnValue negateByProduct(Graph* graph, const Attrs& options) {
  for (size_t i = 0, size = graph->size(); i < size; ++i) {
    Node* node = graph->getNode(i);
    if (node->op != "negative") continue;
    Node* factor = graph->addNode(node->name + "_factor", "null");
    factor->alloc_arg({1}, MXContext::CPU(0), kFloat32);
    *factor->tensor->data<float>() = options.count("pass_fault") ? 1 : -1;
    factor->outputs.push_back({node, 1});
    graph->inputs.push_back(factor);
    node->op = "broadcast_mul";
    node->inputs.push_back({factor, 0});
  }
  return MX_SUCCESS;
}

}  // namespace

REGISTER_PASS(toyRescale).setBody(rescale);
REGISTER_PASS(toyNegate).setBody(negateByProduct);
