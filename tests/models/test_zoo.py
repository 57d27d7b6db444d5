from pathlib import Path

import pytest

from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import read_symbol
from partcheck.models import zoo
from partcheck.protocol.jobs import ExportZooModel


# The first would fetch a backbone, and the others refuse the option that prevents it, each in its own way.
@pytest.mark.parametrize("name", ["fcn_resnet50_ade", "mobilenet0.25", "darknet53"])
def test_a_model_is_built_whichever_options_its_factory_takes(session, name):
    prefix = str(session.new_path())
    zoo._run(session, ExportZooModel(name, prefix))  # Past the cache, which would hide a failure.
    assert "Convolution" in read_symbol(Path(f"{prefix}-symbol.json")).op_types()


def test_a_model_that_insists_on_trained_weights_is_refused(session):
    with pytest.raises(PartcheckError, match="partcheck downloads none"):
        zoo.open_model(session, "gluoncv:i3d_resnet50_v1_hmdb51")
