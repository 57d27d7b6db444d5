// A plugin execution provider for ONNX Runtime, called Toy. It takes Relu, and Sub of two tensors of one shape.
// With the option bug=NAME it commits a fault:
//   by-position   takes a region's inputs in the order of their names, and not as ONNX Runtime passes them
//   capped-relu   stops at 1000
//   cached-input  keeps the inputs of its first call
//   crash         aborts
// Build it with: g++ -std=c++17 -shared -fPIC -I HEADERS toy_provider.cc -o libtoy_provider.so
#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "onnxruntime_c_api.h"

namespace {

const OrtApi* api;
using Names = std::vector<std::string>;

// A real provider returns these errors.
void must(OrtStatus* status) {
  if (status) std::abort();
}

// The C API gives each list by two calls: one for its length, and one for its entries.
template <class Entry, class Owner, class Count, class Fill>
std::vector<const Entry*> listed(const Owner* owner, Count count, Fill fill) {
  size_t length;
  must(count(owner, &length));
  std::vector<const Entry*> entries(length);
  must(fill(owner, entries.data(), length));
  return entries;
}

std::vector<const OrtNode*> nodes_of(const OrtGraph* graph) {
  return listed<OrtNode>(graph, api->Graph_GetNumNodes, api->Graph_GetNodes);
}

std::vector<const OrtValueInfo*> inputs_of(const OrtNode* node) {
  return listed<OrtValueInfo>(node, api->Node_GetNumInputs, api->Node_GetInputs);
}

std::vector<const OrtValueInfo*> outputs_of(const OrtNode* node) {
  return listed<OrtValueInfo>(node, api->Node_GetNumOutputs, api->Node_GetOutputs);
}

Names names_of(const std::vector<const OrtValueInfo*>& values) {
  Names names;
  for (const auto* value : values) {
    const char* name;
    must(api->GetValueInfoName(value, &name));
    names.push_back(name);
  }
  return names;
}

std::string op_of(const OrtNode* node) {
  const char* op;
  must(api->Node_GetOperatorType(node, &op));
  return op;
}

std::vector<int64_t> shape_of(const OrtTensorTypeAndShapeInfo* info) {
  size_t rank;
  must(api->GetDimensionsCount(info, &rank));
  std::vector<int64_t> shape(rank);
  must(api->GetDimensions(info, shape.data(), rank));
  return shape;
}

bool is_supported(const OrtNode* node) {
  if (op_of(node) != "Relu" && op_of(node) != "Sub") return false;
  std::vector<std::vector<int64_t>> shapes;
  for (const auto* input : inputs_of(node)) {
    const OrtTypeInfo* type;
    const OrtTensorTypeAndShapeInfo* info;
    ONNXTensorElementDataType dtype;
    must(api->GetValueInfoTypeInfo(input, &type));
    must(api->CastTypeInfoToTensorInfo(type, &info));
    must(api->GetTensorElementType(info, &dtype));
    shapes.push_back(shape_of(info));
    bool is_known = !shapes.back().empty() && std::count(shapes.back().begin(), shapes.back().end(), -1) == 0;
    if (dtype != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT || !is_known) return false;
  }
  return shapes.front() == shapes.back();
}

struct Tensor {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

struct Step {
  std::string op;
  Names inputs;
  std::string output;
};

// One compiled region.
struct Region : OrtNodeComputeInfo {
  std::string bug;
  Names inputs, outputs;
  std::vector<Step> steps;
  std::map<std::string, Tensor> first_inputs;

  Region(const OrtGraph* graph, const OrtNode* fused, const std::string& bug) : OrtNodeComputeInfo{}, bug(bug) {
    ort_version_supported = ORT_API_VERSION;
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void**) -> OrtStatus* { return nullptr; };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) -> OrtStatus* {
      static_cast<Region*>(self)->run(context);
      return nullptr;
    };
    inputs = names_of(inputs_of(fused));
    outputs = names_of(outputs_of(fused));
    if (bug == "by-position") std::sort(inputs.begin(), inputs.end());
    for (const auto* node : nodes_of(graph))
      steps.push_back({op_of(node), names_of(inputs_of(node)), names_of(outputs_of(node))[0]});
  }

  static Tensor read(OrtKernelContext* context, size_t position) {
    const OrtValue* value;
    OrtTensorTypeAndShapeInfo* info;
    size_t size;
    const void* data;
    must(api->KernelContext_GetInput(context, position, &value));
    must(api->GetTensorTypeAndShape(value, &info));
    must(api->GetTensorShapeElementCount(info, &size));
    must(api->GetTensorData(value, &data));
    Tensor tensor{shape_of(info), {static_cast<const float*>(data), static_cast<const float*>(data) + size}};
    api->ReleaseTensorTypeAndShapeInfo(info);
    return tensor;
  }

  void run(OrtKernelContext* context) {
    if (bug == "crash") std::abort();
    std::map<std::string, Tensor> tensors;
    for (size_t i = 0; i < inputs.size(); ++i) tensors[inputs[i]] = read(context, i);
    if (bug == "cached-input") tensors = first_inputs.empty() ? first_inputs = tensors : first_inputs;
    for (const auto& step : steps) {
      Tensor result = tensors[step.inputs[0]];
      for (size_t i = 0; i < result.values.size(); ++i) {
        float& value = result.values[i];
        value = step.op == "Sub" ? value - tensors[step.inputs[1]].values.at(i) : std::max(value, 0.f);
        if (step.op == "Relu" && bug == "capped-relu") value = std::min(value, 1000.f);
      }
      tensors[step.output] = result;
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& result = tensors[outputs[i]];
      OrtValue* value;
      void* data;
      must(api->KernelContext_GetOutput(context, i, result.shape.data(), result.shape.size(), &value));
      must(api->GetTensorMutableData(value, &data));
      std::copy(result.values.begin(), result.values.end(), static_cast<float*>(data));
    }
  }
};

// The provider in one session.
struct Provider : OrtEp {
  std::string bug;

  explicit Provider(const std::string& bug) : OrtEp{}, bug(bug) {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEp*) noexcept { return "Toy"; };
    // Nodes that follow one another in topological order make a region without a cycle.
    GetCapability = [](OrtEp*, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept -> OrtStatus* {
      std::vector<std::vector<const OrtNode*>> regions(1);
      for (const auto* node : nodes_of(graph))
        is_supported(node) ? regions.back().push_back(node) : void(regions.emplace_back());
      for (const auto& nodes : regions)
        if (!nodes.empty())
          must(api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), nullptr));
      return nullptr;
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
                 OrtNodeComputeInfo** regions, OrtNode**) noexcept -> OrtStatus* {
      for (size_t i = 0; i < count; ++i) regions[i] = new Region(graphs[i], fused[i], static_cast<Provider*>(self)->bug);
      return nullptr;
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** regions, size_t count) noexcept {
      for (size_t i = 0; i < count; ++i) delete static_cast<Region*>(regions[i]);
    };
  }
};

std::string bug_of(const OrtSessionOptions* options) {
  char text[64] = "";
  size_t size = sizeof text;
  int is_set;
  must(api->HasSessionConfigEntry(options, "ep.toy.bug", &is_set));
  if (is_set) must(api->GetSessionConfigEntry(options, "ep.toy.bug", text, &size));
  return text;
}

struct Factory : OrtEpFactory {
  Factory() : OrtEpFactory{} {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory*) noexcept { return "Toy"; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "partcheck"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return 0u; };
    GetVersion = [](const OrtEpFactory*) noexcept { return "1.0.0"; };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices, size_t count,
                             OrtEpDevice** offered, size_t, size_t* offered_count) noexcept -> OrtStatus* {
      *offered_count = 0;
      for (size_t i = 0; i < count && !*offered_count; ++i)
        if (api->HardwareDevice_Type(devices[i]) == OrtHardwareDeviceType_CPU)
          must(api->GetEpApi()->CreateEpDevice(self, devices[i], nullptr, nullptr, &offered[(*offered_count)++]));
      return nullptr;
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                  const OrtSessionOptions* options, const OrtLogger*, OrtEp** provider) noexcept -> OrtStatus* {
      *provider = new Provider(bug_of(options));
      return nullptr;
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
  }
};

}  // namespace

extern "C" OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*, OrtEpFactory** factories,
                                        size_t, size_t* count) {
  api = base->GetApi(ORT_API_VERSION);
  factories[0] = new Factory;
  *count = 1;
  return nullptr;
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
