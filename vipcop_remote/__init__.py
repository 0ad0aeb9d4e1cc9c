"""Find the rows and columns worth sending to a tabular foundation model, in few calls.

Names are imported on first use, so that the command line starts at once. `__init__.pyi` lists them.
"""

import logging

import lazy_loader

logging.getLogger(__name__).addHandler(logging.NullHandler())
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
