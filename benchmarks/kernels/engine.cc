// Runs a region: fuses its layers, keeps their packed weights, and lends them buffers from an arena.

#include "backend.h"

namespace tiled {

struct Buffer {
  float* data = nullptr;
  int size = 0;
  ~Buffer() { delete[] data; }
};

// Describes the kernel that ends at a layer: `head`, then perhaps a folded BatchNorm, then perhaps an activation.
struct Step {
  int head, norm, readers, lastUse;
  bool absorbed;
  Activation activation;
  Buffer sources[6];  // Copies of the weight, the bias and the BatchNorm's four, as they were when packed.
  Buffer packed, scale, shift;
};

struct Slot {
  Buffer buffer;
  int owner;
};

struct Engine {
  const Layer* layers;
  int count;
  bool half;
  Step* steps;
  Slot* arena;
};

namespace {

constexpr int kNone = -1;

void resize(Buffer& buffer, int size) {
  if (buffer.size == size) return;
  delete[] buffer.data;
  buffer.data = new float[size]();
  buffer.size = size;
}

int product(const Tensor& tensor, int first, int end) {
  int result = 1;
  for (int axis = first; axis < end; ++axis) {
    result *= tensor.dims[axis];
  }
  return result;
}

int sizeOf(const Tensor& tensor) { return product(tensor, 0, tensor.rank); }

int axisOf(const Layer& layer, const Tensor& tensor) {
  return layer.axis < 0 ? layer.axis + tensor.rank : layer.axis;
}

// Planning

void fuse(Engine& engine, int index) {
  const Layer& layer = engine.layers[index];
  if (layer.op != kNorm && layer.op != kActivate) return;
  const int source = layer.inputs[0];
  Step& step = engine.steps[index];
  Step& before = engine.steps[source];
  const Layer& head = engine.layers[before.head];
  if (head.op == kInput || before.readers > 1 || engine.layers[source].isOutput) return;
  if (before.activation.curve != kIdentity) return;
  if (layer.op == kNorm) {
    const bool hasChannels = head.op == kConv || (head.op == kDense && head.flatten);
    if (!hasChannels || layer.axis != 1 || before.norm != kNone) return;
    step.norm = index;
  } else {
    step.norm = before.norm;
  }
  step.head = before.head;
  before.absorbed = true;
}

void keepInputs(Engine& engine, int reader, int until) {
  const Layer& layer = engine.layers[reader];
  for (int i = 0; i < layer.inputCount; ++i) {
    engine.steps[layer.inputs[i]].lastUse = until;
  }
}

void plan(Engine& engine) {
  for (int index = 0; index < engine.count; ++index) {
    const Layer& layer = engine.layers[index];
    engine.steps[index].head = index;
    engine.steps[index].norm = kNone;
    engine.steps[index].activation = layer.activation;
    for (int i = 0; i < layer.inputCount; ++i) {
      engine.steps[layer.inputs[i]].readers += 1;
    }
  }
  for (int index = 0; index < engine.count; ++index) {
    fuse(engine, index);
  }
  for (int index = 0; index < engine.count; ++index) {
    const Step& step = engine.steps[index];
    if (step.absorbed) continue;
    keepInputs(engine, step.head, index);
    if (step.norm != kNone) keepInputs(engine, step.norm, index);
  }
}

// The arena

float* borrow(Engine& engine, int owner, int size) {
  Slot* slot = engine.arena;
  while (slot->owner != kNone) slot += 1;
  if (slot->buffer.size < size) resize(slot->buffer, size);
  slot->owner = owner;
  return slot->buffer.data;
}

void reclaim(Engine& engine, int now) {
  for (int i = 0; i < engine.count; ++i) {
    const int owner = engine.arena[i].owner;
    if (owner == kNone || engine.layers[owner].isOutput) continue;
    if (engine.steps[owner].lastUse <= now) engine.arena[i].owner = kNone;
  }
}

// The cache of weights

// Brings a copy up to date, and returns whether it was out of date.
bool refresh(Buffer& kept, const Tensor& source) {
  const int size = sizeOf(source);
  bool changed = kept.size != size;
  for (int i = 0; i < size && !changed; ++i) {
    changed = kept.data[i] != source.data[i];
  }
  if (!changed) return false;
  resize(kept, size);
  copy(source.data, kept.data, size);
  return true;
}

bool weightsChanged(Engine& engine, Step& step, const Tensor* tensors) {
  const Layer& head = engine.layers[step.head];
  bool changed = refresh(step.sources[0], tensors[head.inputs[1]]);
  if (head.inputCount > 2) changed |= refresh(step.sources[1], tensors[head.inputs[2]]);
  if (step.norm == kNone) return changed;
  for (int i = 1; i < 5; ++i) {
    changed |= refresh(step.sources[i + 1], tensors[engine.layers[step.norm].inputs[i]]);
  }
  return changed;
}

// Turns `x + shift` followed by the BatchNorm into `x * scale + shift`, for one channel.
void fold(const Layer& norm, const Tensor* tensors, int channel, float& scale, float& shift) {
  const float gamma = norm.fixGamma ? 1.0f : tensors[norm.inputs[1]].data[channel];
  const float beta = tensors[norm.inputs[2]].data[channel];
  const float mean = tensors[norm.inputs[3]].data[channel];
  const float variance = tensors[norm.inputs[4]].data[channel];
  scale = gamma / __builtin_sqrtf(variance + norm.eps);
  shift = (shift - mean) * scale + beta;
}

int roundUp(int count, int lanes) { return (count + lanes - 1) / lanes * lanes; }

void prepare(Engine& engine, Step& step, const Tensor* tensors, int groups, int lanes) {
  if (!weightsChanged(engine, step, tensors)) return;
  const Layer& head = engine.layers[step.head];
  const Tensor& weight = tensors[head.inputs[1]];
  const int units = weight.dims[0];
  resize(step.scale, units);
  resize(step.shift, units);
  for (int unit = 0; unit < units; ++unit) {
    step.scale.data[unit] = 1.0f;
    step.shift.data[unit] = head.inputCount > 2 ? tensors[head.inputs[2]].data[unit] : 0.0f;
    if (step.norm == kNone) continue;
    fold(engine.layers[step.norm], tensors, unit, step.scale.data[unit], step.shift.data[unit]);
  }
  const int depth = product(weight, 1, weight.rank);
  const int each = units / groups;
  const int span = roundUp(each, lanes) * depth;
  resize(step.packed, groups * span);
  for (int group = 0; group < groups; ++group) {
    const int first = group * each;
    pack(weight.data + first * depth, step.scale.data + first, each, depth, lanes, step.packed.data + group * span);
  }
  if (engine.half) storeAsHalf(step.packed.data, step.packed.size);
}

// Layers

Tensor resultShape(const Layer& layer, const Tensor* tensors) {
  Tensor out = tensors[layer.inputs[0]];
  const Window& w = layer.window;
  if (layer.op == kFlatten || (layer.op == kDense && layer.flatten)) {
    out.dims[1] = product(out, 1, out.rank);
    out.rank = 2;
  }
  if (layer.op == kDense) out.dims[out.rank - 1] = tensors[layer.inputs[1]].dims[0];
  if (layer.op == kConv) out.dims[1] = tensors[layer.inputs[1]].dims[0];
  if (layer.op == kPool && layer.global) {
    for (int axis = 2; axis < out.rank; ++axis) {
      out.dims[axis] = 1;
    }
  } else if (layer.op == kPool || layer.op == kConv) {
    out.dims[2] = (out.dims[2] + 2 * w.padY - (w.height - 1) * w.dilateY - 1) / w.strideY + 1;
    out.dims[3] = (out.dims[3] + 2 * w.padX - (w.width - 1) * w.dilateX - 1) / w.strideX + 1;
  }
  for (int i = 1; layer.op == kConcat && i < layer.inputCount; ++i) {
    out.dims[axisOf(layer, out)] += tensors[layer.inputs[i]].dims[axisOf(layer, out)];
  }
  return out;
}

void runConv(Engine& engine, Step& step, const Tensor* tensors, Tensor& out) {
  const Layer& layer = engine.layers[step.head];
  const Tensor& in = tensors[layer.inputs[0]];
  const Plane from = {in.dims[2], in.dims[3]};
  const Plane to = {out.dims[2], out.dims[3]};
  const int channels = in.dims[1] / layer.groups;
  const int filters = out.dims[1] / layer.groups;
  const bool isDepthwise = channels == 1 && filters == 1;
  prepare(engine, step, tensors, layer.groups, isDepthwise ? 1 : kConvLanes);
  for (int image = 0; image < in.dims[0]; ++image) {
    for (int group = 0; group < layer.groups; ++group) {
      const float* source = in.data + (image * in.dims[1] + group * channels) * from.height * from.width;
      float* target = out.data + (image * out.dims[1] + group * filters) * to.height * to.width;
      const float* packed = step.packed.data + group * (step.packed.size / layer.groups);
      const float* bias = step.shift.data + group * filters;
      if (isDepthwise) {
        depthwise(source, from, packed, bias[0], layer.window, target, to);
      } else {
        convolve(source, from, channels, packed, bias, filters, layer.window, target, to);
      }
    }
  }
}

void runDense(Engine& engine, Step& step, const Tensor* tensors, Tensor& out) {
  const Layer& layer = engine.layers[step.head];
  const Tensor& weight = tensors[layer.inputs[1]];
  const int rows = product(out, 0, out.rank - 1);
  prepare(engine, step, tensors, 1, kDenseLanes);
  const float* in = tensors[layer.inputs[0]].data;
  dense(in, step.packed.data, step.shift.data, rows, weight.dims[1], weight.dims[0], out.data);
}

void runNorm(const Layer& layer, const Tensor* tensors, Tensor& out) {
  const int axis = axisOf(layer, out);
  const int inner = product(out, axis + 1, out.rank);
  for (int line = 0; line < product(out, 0, axis + 1); ++line) {
    float scale = 1.0f;
    float shift = 0.0f;
    fold(layer, tensors, line % out.dims[axis], scale, shift);
    scaleAndShift(tensors[layer.inputs[0]].data + line * inner, scale, shift, out.data + line * inner, inner);
  }
}

void runPool(const Layer& layer, const Tensor& in, Tensor& out) {
  const int area = product(in, 2, in.rank);
  for (int plane = 0; plane < in.dims[0] * in.dims[1]; ++plane) {
    if (layer.global) {
      out.data[plane] = poolAll(in.data + plane * area, area, layer.isMax);
    } else {
      float* target = out.data + plane * out.dims[2] * out.dims[3];
      pool(in.data + plane * area, {in.dims[2], in.dims[3]}, layer, target, {out.dims[2], out.dims[3]});
    }
  }
}

void runConcat(const Layer& layer, const Tensor* tensors, Tensor& out) {
  const int axis = axisOf(layer, out);
  float* target = out.data;
  for (int outer = 0; outer < product(out, 0, axis); ++outer) {
    for (int i = 0; i < layer.inputCount; ++i) {
      const Tensor& part = tensors[layer.inputs[i]];
      const int length = product(part, axis, part.rank);
      copy(part.data + outer * length, target, length);
      target += length;
    }
  }
}

void runSoftmax(const Layer& layer, const Tensor& in, Tensor& out) {
  const int axis = axisOf(layer, in);
  const int inner = product(in, axis + 1, in.rank);
  for (int outer = 0; outer < product(in, 0, axis); ++outer) {
    for (int i = 0; i < inner; ++i) {
      const int start = outer * in.dims[axis] * inner + i;
      softmax(in.data + start, out.data + start, in.dims[axis], inner);
    }
  }
}

void runStep(Engine& engine, int index, Tensor* tensors) {
  Step& step = engine.steps[index];
  const Layer& layer = engine.layers[step.head];
  const Tensor& in = tensors[layer.inputs[0]];
  Tensor& out = tensors[index];
  out = resultShape(layer, tensors);
  const int size = sizeOf(out);
  out.data = borrow(engine, index, size);
  if (layer.op == kConv) runConv(engine, step, tensors, out);
  if (layer.op == kDense) runDense(engine, step, tensors, out);
  if (layer.op == kNorm) runNorm(layer, tensors, out);
  if (layer.op == kPool) runPool(layer, in, out);
  if (layer.op == kAdd) add(in.data, tensors[layer.inputs[1]].data, out.data, size);
  if (layer.op == kConcat) runConcat(layer, tensors, out);
  if (layer.op == kSoftmax) runSoftmax(layer, in, out);
  if (layer.op == kFlatten || layer.op == kActivate) copy(in.data, out.data, size);
  activate(step.activation, out.data, size);
  if (engine.half) storeAsHalf(out.data, size);
}

}  // namespace

Engine* createEngine(const Layer* layers, int count, bool half) {
  Engine* engine = new Engine{layers, count, half, new Step[count](), new Slot[count]()};
  plan(*engine);
  return engine;
}

void destroyEngine(Engine* engine) {
  delete[] engine->steps;
  delete[] engine->arena;
  delete engine;
}

void run(Engine* engine, Tensor* tensors) {
  for (int i = 0; i < engine->count; ++i) {
    engine->arena[i].owner = kNone;
  }
  for (int index = 0; index < engine->count; ++index) {
    if (engine->layers[index].op == kInput || engine->steps[index].absorbed) continue;
    runStep(*engine, index, tensors);
    reclaim(*engine, index);
  }
}

}  // namespace tiled
