// Does the arithmetic of the backend, on plain arrays.

#include "backend.h"

namespace tiled {
namespace {

int min(int a, int b) { return a < b ? a : b; }
int max(int a, int b) { return a > b ? a : b; }
float fmin(float a, float b) { return b < a ? b : a; }
float fmax(float a, float b) { return b > a ? b : a; }

union Bits {
  float real;
  unsigned word;
};

// Returns exp(x) for x <= 0, to 6e-5 of the result: a power of two times a polynomial of what is left.
float fastExp(float x) {
  if (x != x) return x;
  if (x < -87.0f) return 0.0f;
  const int power = int(x * 1.442695f - 0.5f);
  const float rest = x - power * 0.6931472f;
  float sum = 0.16666667f + rest * 0.04166667f;
  sum = 0.5f + rest * sum;
  sum = 1.0f + rest * sum;
  sum = 1.0f + rest * sum;
  Bits scale;
  scale.word = unsigned(power + 127) << 23;
  return sum * scale.real;
}

float sigmoid(float x) {
  const float small = fastExp(-__builtin_fabsf(x));
  const float top = x < 0.0f ? small : 1.0f;
  return top / (1.0f + small);
}

float fastTanh(float x) {
  const float size = __builtin_fabsf(x);
  const float square = x * x;
  // Near zero the quotient would cancel.
  if (size < 0.25f) return x * (1.0f - square * (0.33333334f - square * 0.13333334f));
  const float small = fastExp(-2.0f * size);
  const float result = (1.0f - small) / (1.0f + small);
  return x < 0.0f ? -result : result;
}

float bend(const Activation& activation, float x) {
  if (activation.curve == kRelu) return fmax(x, 0.0f);
  if (activation.curve == kSigmoid) return sigmoid(x);
  if (activation.curve == kTanh) return fastTanh(x);
  if (activation.curve == kLeaky) return x > 0.0f ? x : x * activation.slope;
  return fmin(fmax(x, activation.low), activation.high);
}

// Rounds to the nearest float16, and a tie to the even one.
float nearestHalf(float x) {
  if (x != x) return x;
  Bits bits;
  bits.real = __builtin_fabsf(x);
  if (bits.real >= 65520.0f) {
    bits.real = __builtin_inff();
  } else if (bits.real < 6.1035156e-5f) {
    // The last bit of 0.5 is worth as much as that of a subnormal float16.
    bits.real = (bits.real + 0.5f) - 0.5f;
  } else {
    bits.word += 4095 + ((bits.word >> 13) & 1);
    bits.word = (bits.word >> 13) << 13;
  }
  return x < 0.0f ? -bits.real : bits.real;
}

void denseBlock(const float* in, const float* panel, const float* bias, int depth, int lanes, int units, float* out) {
  float sums[kDenseRows][kDenseLanes] = {};
  for (int k = 0; k < depth; ++k) {
    const float* weights = panel + k * kDenseLanes;
    for (int lane = 0; lane < kDenseLanes; ++lane) {
      sums[0][lane] += in[k] * weights[lane];
      sums[1][lane] += in[depth + k] * weights[lane];
      sums[2][lane] += in[2 * depth + k] * weights[lane];
      sums[3][lane] += in[3 * depth + k] * weights[lane];
    }
  }
  for (int row = 0; row < kDenseRows; ++row) {
    for (int lane = 0; lane < lanes; ++lane) {
      out[row * units + lane] = sums[row][lane] + bias[lane];
    }
  }
}

void denseRow(const float* in, const float* panel, const float* bias, int depth, int lanes, float* out) {
  for (int lane = 0; lane < lanes; ++lane) {
    float sum = 0.0f;
    for (int k = 0; k < depth; ++k) {
      sum += in[k] * panel[k * kDenseLanes + lane];
    }
    out[lane] = sum + bias[lane];
  }
}

void convolvePixel(const float* in, Plane from, int channels, const float* panel, const Window& window, int top,
                   int left, float* sums) {
  for (int channel = 0; channel < channels; ++channel) {
    for (int i = 0; i < window.height; ++i) {
      const int y = top + i * window.dilateY;
      if (y < 0 || y >= from.height) continue;
      for (int j = 0; j < window.width; ++j) {
        const int x = left + j * window.dilateX;
        if (x < 0 || x >= from.width) continue;
        const float value = in[(channel * from.height + y) * from.width + x];
        const float* weights = panel + ((channel * window.height + i) * window.width + j) * kConvLanes;
        for (int lane = 0; lane < kConvLanes; ++lane) {
          sums[lane] += value * weights[lane];
        }
      }
    }
  }
}

// Computes four neighbours in a row, whose windows all lie between the left and right borders.
void depthwiseFour(const float* in, Plane from, const float* taps, const Window& window, int top, int left,
                   float* out) {
  for (int i = 0; i < window.height; ++i) {
    const int y = top + i * window.dilateY;
    if (y < 0 || y >= from.height) continue;
    for (int j = 0; j < window.width; ++j) {
      const float* source = in + y * from.width + left + j * window.dilateX;
      const float tap = taps[i * window.width + j];
      out[0] += tap * source[0];
      out[1] += tap * source[window.strideX];
      out[2] += tap * source[2 * window.strideX];
      out[3] += tap * source[3 * window.strideX];
    }
  }
}

float depthwiseOne(const float* in, Plane from, const float* taps, const Window& window, int top, int left) {
  float sum = 0.0f;
  for (int i = 0; i < window.height; ++i) {
    for (int j = 0; j < window.width; ++j) {
      const int y = top + i * window.dilateY;
      const int x = left + j * window.dilateX;
      if (y < 0 || y >= from.height || x < 0 || x >= from.width) continue;
      sum += taps[i * window.width + j] * in[y * from.width + x];
    }
  }
  return sum;
}

}  // namespace

void copy(const float* from, float* to, int count) {
  for (int i = 0; i < count; ++i) {
    to[i] = from[i];
  }
}

void add(const float* left, const float* right, float* out, int count) {
  int done = 0;
  for (; done + kChunk <= count; done += kChunk) {
    for (int i = done; i < done + kChunk; i += 4) {
      out[i] = left[i] + right[i];
      out[i + 1] = left[i + 1] + right[i + 1];
      out[i + 2] = left[i + 2] + right[i + 2];
      out[i + 3] = left[i + 3] + right[i + 3];
    }
  }
  for (; done < count; ++done) {
    out[done] = left[done] + right[done];
  }
}

void activate(const Activation& activation, float* values, int count) {
  if (activation.curve == kIdentity) return;
  int done = 0;
  for (; activation.curve == kRelu && done + kChunk <= count; done += kChunk) {
    for (int i = 0; i < kChunk; ++i) {
      values[done + i] = fmax(values[done + i], 0.0f);
    }
  }
  for (; done < count; ++done) {
    values[done] = bend(activation, values[done]);
  }
}

void storeAsHalf(float* values, int count) {
  for (int i = 0; i < count; ++i) {
    values[i] = nearestHalf(values[i]);
  }
}

// Lays scaled weights out as [panel][depth][lane], and fills the last panel with zeros.
void pack(const float* weight, const float* scale, int units, int depth, int lanes, float* packed) {
  for (int first = 0; first < units; first += lanes) {
    for (int k = 0; k < depth; ++k) {
      for (int lane = 0; lane < lanes; ++lane) {
        const int unit = first + lane;
        packed[first * depth + k * lanes + lane] = unit < units ? weight[unit * depth + k] * scale[unit] : 0.0f;
      }
    }
  }
}

void dense(const float* in, const float* packed, const float* bias, int rows, int depth, int units, float* out) {
  for (int first = 0; first < units; first += kDenseLanes) {
    const int lanes = min(kDenseLanes, units - first);
    const float* panel = packed + first * depth;
    int row = 0;
    for (; row + kDenseRows <= rows; row += kDenseRows) {
      denseBlock(in + row * depth, panel, bias + first, depth, lanes, units, out + row * units + first);
    }
    for (; row < rows; ++row) {
      denseRow(in + row * depth, panel, bias + first, depth, lanes, out + row * units + first);
    }
  }
}

void convolve(const float* in, Plane from, int channels, const float* packed, const float* bias, int filters,
              const Window& window, float* out, Plane to) {
  for (int first = 0; first < filters; first += kConvLanes) {
    const int lanes = min(kConvLanes, filters - first);
    const float* panel = packed + first * channels * window.height * window.width;
    for (int y = 0; y < to.height; ++y) {
      for (int x = 0; x < to.width; ++x) {
        float sums[kConvLanes] = {};
        const int top = y * window.strideY - window.padY;
        const int left = x * window.strideX - window.padX;
        convolvePixel(in, from, channels, panel, window, top, left, sums);
        for (int lane = 0; lane < lanes; ++lane) {
          out[((first + lane) * to.height + y) * to.width + x] = sums[lane] + bias[first + lane];
        }
      }
    }
  }
}

void depthwise(const float* in, Plane from, const float* taps, float bias, const Window& window, float* out, Plane to) {
  const int reach = 3 * window.strideX + (window.width - 1) * window.dilateX;
  for (int y = 0; y < to.height; ++y) {
    const int top = y * window.strideY - window.padY;
    float* row = out + y * to.width;
    int x = 0;
    while (x < to.width) {
      const int left = x * window.strideX - window.padX;
      if (x + 4 <= to.width && left >= 0 && left + reach < from.width) {
        float sums[4] = {bias, bias, bias, bias};
        depthwiseFour(in, from, taps, window, top, left, sums);
        copy(sums, row + x, 4);
        x += 4;
      } else {
        row[x] = bias + depthwiseOne(in, from, taps, window, top, left);
        x += 1;
      }
    }
  }
}

void pool(const float* in, Plane from, const Layer& layer, float* out, Plane to) {
  const Window& window = layer.window;
  for (int y = 0; y < to.height; ++y) {
    for (int x = 0; x < to.width; ++x) {
      const int top = y * window.strideY - window.padY;
      const int left = x * window.strideX - window.padX;
      const int bottom = min(top + window.height, from.height);
      const int right = min(left + window.width, from.width);
      float largest = -__builtin_inff();
      float sum = 0.0f;
      int seen = 0;
      for (int i = max(top, 0); i < bottom; ++i) {
        for (int j = max(left, 0); j < right; ++j) {
          largest = fmax(largest, in[i * from.width + j]);
          sum += in[i * from.width + j];
          seen += 1;
        }
      }
      if (layer.countPad) seen = window.height * window.width;
      out[y * to.width + x] = layer.isMax ? largest : sum / seen;
    }
  }
}

float poolAll(const float* in, int count, bool isMax) {
  float largest = in[0];
  float total = 0.0f;
  // Sums by chunks, which loses less than one long sum.
  for (int first = 0; first < count; first += kChunk) {
    const int end = min(first + kChunk, count);
    float sum = 0.0f;
    for (int i = first; i < end; ++i) {
      largest = fmax(largest, in[i]);
      sum += in[i];
    }
    total += sum;
  }
  return isMax ? largest : total / count;
}

void scaleAndShift(const float* in, float scale, float shift, float* out, int count) {
  for (int i = 0; i < count; ++i) {
    out[i] = in[i] * scale + shift;
  }
}

void softmax(const float* in, float* out, int count, int stride) {
  float largest = in[0];
  for (int i = 1; i < count; ++i) {
    largest = fmax(largest, in[i * stride]);
  }
  float sum = 0.0f;
  for (int i = 0; i < count; ++i) {
    out[i * stride] = fastExp(in[i * stride] - largest);
    sum += out[i * stride];
  }
  for (int i = 0; i < count; ++i) {
    out[i * stride] /= sum;
  }
}

}  // namespace tiled
