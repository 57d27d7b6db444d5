// Registers the backend `tiled` with MXNet, and translates nodes into layers. This file is not mutated.
//
// Option:  storage=float16  rounds the packed weights, and each fused kernel's result, to float16

#include <algorithm>
#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend.h"
#include "mxnet/lib_api.h"

using namespace mxnet::ext;
using namespace tiled;

namespace {

using Attrs = std::unordered_map<std::string, std::string>;

std::string text(const Attrs& attrs, const std::string& key, const std::string& fallback) {
  const auto found = attrs.find(key);
  return found == attrs.end() || found->second == "None" ? fallback : found->second;
}

bool flag(const Attrs& attrs, const std::string& key, bool fallback) {
  const std::string value = text(attrs, key, fallback ? "1" : "0");
  return value == "1" || value == "True" || value == "true";
}

float real(const Attrs& attrs, const std::string& key, const std::string& fallback) {
  return std::stod(text(attrs, key, fallback));
}

// Reads a tuple of two into `y` and `x`, and returns false for one of another length.
bool readPair(const Attrs& attrs, const std::string& key, int fallback, int* y, int* x) {
  std::string digits = text(attrs, key, "");
  std::replace_if(digits.begin(), digits.end(), [](char c) { return c < '0' || c > '9'; }, ' ');
  std::istringstream stream(digits);
  std::vector<int> values;
  for (int value; stream >> value;) values.push_back(value);
  if (values.empty()) values = {fallback, fallback};
  *y = values.front();
  *x = values.back();
  return values.size() == 2;
}

bool readWindow(const Attrs& attrs, Window* w) {
  return readPair(attrs, "kernel", 0, &w->height, &w->width) && w->height > 0 &&
         readPair(attrs, "stride", 1, &w->strideY, &w->strideX) && readPair(attrs, "pad", 0, &w->padY, &w->padX) &&
         readPair(attrs, "dilate", 1, &w->dilateY, &w->dilateX);
}

bool readPooling(const Attrs& attrs, Layer* layer) {
  const std::string type = text(attrs, "pool_type", "max");
  layer->isMax = type == "max";
  layer->global = flag(attrs, "global_pool", false);
  layer->countPad = flag(attrs, "count_include_pad", true);
  if (type != "max" && type != "avg") return false;
  if (layer->global) return true;
  const Window& w = layer->window;
  return text(attrs, "pooling_convention", "valid") == "valid" && readWindow(attrs, &layer->window) &&
         w.padY < w.height && w.padX < w.width;
}

bool readActivation(const Node& node, Activation* activation) {
  static const std::map<std::string, Curve> curves = {
      {"relu", kRelu}, {"sigmoid", kSigmoid}, {"tanh", kTanh}, {"leaky", kLeaky}, {"clip", kClip}};
  const auto found = curves.find(node.op == "clip" ? "clip" : text(node.attrs, "act_type", "leaky"));
  if (found == curves.end()) return false;
  *activation = {found->second, real(node.attrs, "slope", "0.25"), real(node.attrs, "a_min", "0"),
                 real(node.attrs, "a_max", "0")};
  return activation->low <= activation->high;
}

// Fills in a layer's operator and attributes, and returns false if the backend has no kernel for them.
bool translate(const Node& node, Layer* layer) {
  static const std::map<std::string, Op> ops = {
      {"Convolution", kConv},   {"FullyConnected", kDense}, {"BatchNorm", kNorm}, {"Activation", kActivate},
      {"LeakyReLU", kActivate}, {"clip", kActivate},        {"Pooling", kPool},   {"elemwise_add", kAdd},
      {"Concat", kConcat},      {"Flatten", kFlatten},      {"softmax", kSoftmax}};
  const Attrs& attrs = node.attrs;
  if (!ops.count(node.op) || node.inputs.size() > kMaxInputs || text(attrs, "layout", "NCHW") != "NCHW") return false;
  switch (layer->op = ops.at(node.op)) {
    case kConv:
      layer->groups = std::stoi(text(attrs, "num_group", "1"));
      return readWindow(attrs, &layer->window);
    case kDense:
      layer->flatten = flag(attrs, "flatten", true);
      return true;
    case kNorm:
      layer->axis = std::stoi(text(attrs, "axis", "1"));
      layer->eps = real(attrs, "eps", "0.001");
      layer->fixGamma = flag(attrs, "fix_gamma", true);
      return !flag(attrs, "output_mean_var", false);
    case kActivate:
      return readActivation(node, &layer->activation);
    case kPool:
      return readPooling(attrs, layer);
    case kConcat:
      layer->axis = std::stoi(text(attrs, "dim", "1"));
      return true;
    case kSoftmax:
      layer->axis = std::stoi(text(attrs, "axis", "-1"));
      return node.inputs.size() == 1 && real(attrs, "temperature", "1") == 1 && text(attrs, "dtype", "").empty();
    default:
      return true;
  }
}

class Region : public CustomStatefulOp {
 public:
  Region(const std::string& json, bool half) {
    const std::unique_ptr<Graph> graph(Graph::fromString(json));
    std::map<const Node*, int> indices;
    layers_.resize(graph->size());
    for (size_t i = 0; i < graph->size(); ++i) {
      const Node* node = graph->getNode(i);
      Layer& layer = layers_[indices[node] = i];
      if (node->op != "null") translate(*node, &layer);
      for (const NodeEntry& input : node->inputs) layer.inputs[layer.inputCount++] = indices.at(input.node);
    }
    for (const Node* input : graph->inputs) inputs_.push_back(indices.at(input));
    for (const NodeEntry& output : graph->outputs) outputs_.push_back(indices.at(output.node));
    for (int output : outputs_) layers_[output].isOutput = true;
    engine_ = createEngine(layers_.data(), layers_.size(), half);
  }

  ~Region() override { destroyEngine(engine_); }

  MXReturnValue Forward(std::vector<MXTensor>* inputs, std::vector<MXTensor>* outputs, const OpResource&) override {
    std::vector<Tensor> tensors(layers_.size());
    for (size_t i = 0; i < inputs->size(); ++i) {
      MXTensor& input = (*inputs)[i];
      if (input.dtype != kFloat32 || input.shape.size() > kMaxRank) {
        MX_ERROR_MSG << "tiled runs float32 tensors of up to " << kMaxRank << " axes";
        return MX_FAIL;
      }
      Tensor& tensor = tensors[inputs_.at(i)];
      tensor.data = input.data<float>();
      tensor.rank = input.shape.size();
      std::copy(input.shape.begin(), input.shape.end(), tensor.dims);
    }
    run(engine_, tensors.data());
    for (size_t i = 0; i < outputs->size(); ++i) {
      std::copy_n(tensors[outputs_[i]].data, (*outputs)[i].size(), (*outputs)[i].data<float>());
    }
    return MX_SUCCESS;
  }

 private:
  std::vector<Layer> layers_;
  std::vector<int> inputs_, outputs_;
  Engine* engine_;
};

MXReturnValue createRegion(const Attrs& attrs, const MXContext&, const std::vector<std::vector<unsigned int>>&,
                           const std::vector<int>, CustomStatefulOp** region) {
  *region = CustomStatefulOp::create<Region>(attrs.at(MX_STR_SUBGRAPH_SYM_JSON), attrs.at("storage") == "float16");
  return MX_SUCCESS;
}

MXReturnValue chooseNodes(const Graph* graph, std::vector<int>* regions, const Attrs&) {
  for (size_t i = 0; i < graph->size(); ++i) {
    const Node& node = *graph->getNode(i);
    // A dtype is 0 for float32 and -1 if unknown, and there is one for each output.
    const std::string dtypes = text(node.attrs, MX_STR_DTYPE, "[0]");
    Layer layer = {};
    if ((dtypes[1] == '0' || dtypes[1] == '-') && translate(node, &layer)) (*regions)[i] = -1;
  }
  return MX_SUCCESS;
}

MXReturnValue reviewRegion(const Graph*, int, bool* accept, const Attrs& options, Attrs* attrs) {
  const std::string storage = (*attrs)["storage"] = text(options, "storage", "float32");
  if (storage != "float32" && storage != "float16") throw std::invalid_argument("storage is float32 or float16");
  *accept = true;
  return MX_SUCCESS;
}

}  // namespace

REGISTER_OP(_tiled_region).setIsSubgraphOp().setCreateOpState(createRegion, "cpu");

REGISTER_PARTITIONER(tiled)
    .addStrategy("regions", "_tiled_region")
    .setSupportedOps("regions", chooseNodes)
    .setReviewSubgraph("regions", reviewRegion);

MXReturnValue initialize(int version) { return version >= 10900 ? MX_SUCCESS : MX_FAIL; }
