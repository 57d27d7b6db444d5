import pytest

from partcheck.commands.export import export
from partcheck.options import Options, parse_options


@pytest.fixture
def exported(session, tmp_path):
    """Exports a symbol file to model.onnx."""

    def exported(model, keep=False, **options):
        return export(session, model, tmp_path / "model.onnx", keep, parse_options(Options, {"timeout": 60, **options}))

    return exported
