// Declares the parts of `tiled`, the backend that benchmarks/kernel_mutation.py mutates.
// kernels.cc and engine.cc are compiled once for each mutant, so they and this file include no library header.

#pragma once

namespace tiled {

constexpr int kMaxRank = 8;
constexpr int kMaxInputs = 16;
constexpr int kConvLanes = 8;    // Output channels that a convolution computes at once.
constexpr int kDenseLanes = 16;  // Units that a dense layer computes at once,
constexpr int kDenseRows = 4;    // and rows.
constexpr int kChunk = 64;       // Elements in one step of an elementwise loop.

enum Op { kInput, kConv, kDense, kNorm, kActivate, kPool, kAdd, kConcat, kFlatten, kSoftmax };
enum Curve { kIdentity, kRelu, kSigmoid, kTanh, kLeaky, kClip };

struct Activation {
  Curve curve;
  float slope, low, high;
};

struct Window {
  int height, width, strideY, strideX, padY, padX, dilateY, dilateX;
};

// Holds a node with its attributes parsed. Its inputs are indices of earlier layers.
struct Layer {
  Op op;
  int inputs[kMaxInputs], inputCount;
  bool isOutput;
  Window window;
  Activation activation;
  int groups, axis;
  float eps;
  bool flatten, fixGamma, isMax, global, countPad;
};

struct Tensor {
  float* data;
  int rank, dims[kMaxRank];
};

struct Plane {
  int height, width;
};

// kernels.cc
void copy(const float* from, float* to, int count);
void add(const float* left, const float* right, float* out, int count);
void activate(const Activation& activation, float* values, int count);
void storeAsHalf(float* values, int count);
void pack(const float* weight, const float* scale, int units, int depth, int lanes, float* packed);
void dense(const float* in, const float* packed, const float* bias, int rows, int depth, int units, float* out);
void convolve(const float* in, Plane from, int channels, const float* packed, const float* bias, int filters,
              const Window& window, float* out, Plane to);
void depthwise(const float* in, Plane from, const float* taps, float bias, const Window& window, float* out, Plane to);
void pool(const float* in, Plane from, const Layer& layer, float* out, Plane to);
float poolAll(const float* in, int count, bool isMax);
void scaleAndShift(const float* in, float scale, float shift, float* out, int count);
void softmax(const float* in, float* out, int count, int stride);

// engine.cc
struct Engine;
Engine* createEngine(const Layer* layers, int count, bool half);
void destroyEngine(Engine* engine);
// Takes a tensor for each layer, with the inputs filled in. The outputs stay valid until the next call.
void run(Engine* engine, Tensor* tensors);

}  // namespace tiled
