"""Import the libraries of the extra `tabdit[dp]` on first use."""

import importlib
import logging
from types import ModuleType


def _import_extra(module_name: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(
            f"A fit with epsilon needs OpenDP and Opacus, but {module_name} cannot be imported. "
            "Install them with: pip install 'tabdit[dp]'"
        ) from error


def import_opendp() -> ModuleType:
    opendp = _import_extra("opendp.prelude")
    opendp.enable_features("contrib")
    return opendp


def import_rdp_analysis() -> ModuleType:
    """Return the module of Opacus's Rényi accountant."""
    # Importing Opacus calls `logging.basicConfig`, which does nothing while the root logger has a handler.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        return _import_extra("opacus.accountants.analysis.rdp")
    finally:
        logging.root.removeHandler(handler)
