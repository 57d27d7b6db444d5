"""Starts a worker under a Python that may not have partcheck installed."""

import importlib.util
import os
import sys


def _import_partcheck() -> None:
    # By location: the folder above is the host's site-packages, whose numpy may be for another Python.
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = importlib.util.spec_from_file_location("partcheck", os.path.join(package, "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["partcheck"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["partcheck"])


if __name__ == "__main__":
    sys.path = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    _import_partcheck()
    from partcheck.worker import supervisor

    supervisor.main(sys.argv[1:])
