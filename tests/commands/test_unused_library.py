import subprocess

import nets
from toy import mxnet_folder, toy_net

from partcheck.gate.run import run_gate
from partcheck.options import SearchOptions
from partcheck.search.fuzz import fuzz
from partcheck.search.reduce import reduce
from partcheck.search.sweep import sweep

OWN_OPERATOR = """
#include <cstring>
#include "mxnet/lib_api.h"
using namespace mxnet::ext;
using Attrs = const std::unordered_map<std::string, std::string>&;
template <class T> MXReturnValue same(Attrs, std::vector<T>* in, std::vector<T>* out) {
  out->at(0) = in->at(0);
  return MX_SUCCESS;
}
MXReturnValue arity(Attrs, int* in, int* out) { *in = *out = 1; return MX_SUCCESS; }
MXReturnValue copy(Attrs, std::vector<MXTensor>* in, std::vector<MXTensor>* out, const OpResource&) {
  std::memcpy(out->at(0).data<float>(), in->at(0).data<float>(), in->at(0).size() * sizeof(float));
  return MX_SUCCESS;
}
REGISTER_OP(own_copy).setParseAttrs(arity).setInferType(same<int>)
    .setInferShape(same<std::vector<unsigned>>).setForward(copy, "cpu");
MXReturnValue initialize(int) { return MX_SUCCESS; }
"""


def test_no_command_passes_with_a_library_that_it_never_used(session, check, contrast, save, library, tmp_path):
    model = save(toy_net())
    search = SearchOptions(library=(str(library),), route=("bind",), lists=2, graphs=2, static=True)
    (tmp_path / "gate.toml").write_text(
        f'[defaults]\nbackend = "default"\nlibrary = "{library}"\nroute = "bind"\n[[check]]\nmodel = "{model}"\n'
        f'[[check]]\nname = "freed"\nmodel = "{model}"\nlibrary = []\n'
    )
    gate = run_gate(session, tmp_path / "gate.toml", None, None, False)
    assert [entry.outcome for entry in gate.entries] == ["inconclusive", "equivalent"]
    for report in (
        gate,
        check(toy_net(), library=library, route="bind"),
        contrast(model, model, library=library),
        sweep(session, [model], search),
        fuzz(session, tmp_path / "found", search),
        reduce(session, model, tmp_path / "small", search),
    ):
        assert report.exit_code == 3
        [doubt] = report.doubts
        assert "libtoy.so was loaded and never used" in doubt and "--backend: toy, " in doubt


def test_a_library_of_operators_is_used_by_a_model_that_has_one(check, library):
    source, own = library.with_name("own.cc"), library.with_name("libown.so")
    source.write_text(OWN_OPERATOR)
    gxx = ["g++", "-std=c++11", "-fPIC", "-shared", f"-I{mxnet_folder() / 'include'}"]
    subprocess.run([*gxx, source, library.with_name("lib_api.o"), "-o", own], check=True)
    assert check(nets.chain("sin", "own_copy"), library=own, route="bind", ops="sin").verdict == "equivalent"
    assert "It registers no backend" in check(nets.chain("sin"), library=own, route="bind").doubts[0]
