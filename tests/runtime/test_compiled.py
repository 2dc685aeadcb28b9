import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import hashlib, numpy as np, toy
from scipy import sparse
from ehrshift.eval.scoring.bootstrap import Sample, bootstrap
from ehrshift.train import loop, schedule
from ehrshift.train.heads import logistic

rng, network, data = np.random.default_rng(0), toy.network("gru", width=50), toy.sequences(toy.timelines([12] * 40))
model = loop.create(network, 10, 0)
fitted = loop.fit(model, data, data, toy.HIERARCHY, network, schedule.Schedule(1, 1, 100), 0, loop.Team(device="cpu"))
label = rng.random(300) < 0.3
head = logistic.regress(sparse.csr_array(rng.random((300, 900)) < 0.3), label, 1)
scores = bootstrap(Sample("", np.arange(300), label, {"": rng.normal(size=300)}), 0.3, 20, 0)[""]
for array in (fitted.curve, fitted.weights["encoder.embedding"], head["coefficients"], scores.replicates):
    print(hashlib.sha256(array.tobytes()).hexdigest()[:8])
"""


def test_the_process_that_compiles_the_kernels_gets_the_same_bits_as_one_that_loads_them(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment).split() for _ in "12")
    assert first == second
    assert len(first) == 4
