"""Start the command sooner. It owns its process, so it may set what a library must not."""

import gc
import os
import sys
from importlib import import_module
from importlib.util import LazyLoader, find_spec, module_from_spec

# SciPy asks NumPy for all its names, which loads these although neither of them runs here.
_NEVER_RUN = ("f2py", "testing")


def tune_process() -> None:
    # The matrices are small, so BLAS's own threads would only spin, from the moment it loads.
    if not {"OMP_NUM_THREADS", "GOTO_NUM_THREADS"} & os.environ.keys():
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # imports make many objects and no garbage


def load_libraries() -> None:
    """Load what every verb needs, and then collect garbage again. It follows `tune_process`."""
    if not gc.isenabled():
        _load_numpy()
        import_module("howsure.data.dataset")
        gc.freeze()
        gc.enable()


def _load_numpy() -> None:
    """Import NumPy, with the submodules in `_NEVER_RUN` put off until their first use."""
    import numpy

    for name in _NEVER_RUN:
        if name not in vars(numpy) and (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)
