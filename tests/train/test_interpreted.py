import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

import kernels
from ehrshift.train.catalogue import OBJECTIVES


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton, which exists only for Linux")
def test_the_triton_kernels_give_the_plain_terms_loss_and_gradients():
    """In a process of its own, since Triton chooses its interpreter on import, and torch may have imported it."""
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    checked = subprocess.check_output([sys.executable, kernels.__file__], env=environment, text=True)
    assert checked.split() == list(OBJECTIVES)
