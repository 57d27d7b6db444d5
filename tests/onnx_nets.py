"""Small ONNX graphs in text syntax. ONNX Runtime 1.32 fuses each norm, and is right only about the first."""

NORM = """(float[2,3,4] x) => (float[2,3,4] y) <float two = {2}, float eps = {1e-5}, float[4] g = {1,2,3,4},
    float[4] b = {0,1,0,1}> {
    before = Neg(x)  m = ReduceMean<axes=[-1]>(before)  d = Sub(before, m)  p = Pow(d, two)
    v = ReduceMean<axes=[-1]>(p)  e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)  t = Mul(n, g)
    a = Add(t, b)  y = Neg(a) }"""
REVERSED_NORM = NORM.replace("Sub(before, m)", "Sub(m, before)")
NORM_NODES = ("m", "d", "p", "v", "e", "s", "n", "t", "a")

TOY = """(float[2,8] scores, float[2,8] offsets) => (float[2,8] y) {
    squashed = Tanh(scores)  shifted = Sub(squashed, offsets)  positive = Relu(shifted)  y = Sigmoid(positive) }"""
