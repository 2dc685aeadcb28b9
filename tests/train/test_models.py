import pytest

import toy
from ehrshift.train.catalogue import ENCODERS, OBJECTIVES
from ehrshift.train.training import network_of


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("architecture", ENCODERS)
def test_a_network_is_read_back_from_its_facts(architecture, objective):
    network = toy.network(architecture, objective)
    assert network_of({"objective": objective, "network": network.settings}) == network


@pytest.mark.parametrize(("end_to_end", "objective"), [(False, "clmbr"), (True, "ete")])
def test_an_earlier_format_gives_its_objective_by_a_flag_and_a_gru_sheds_its_attention_heads(end_to_end, objective):
    network = toy.network("gru", objective)
    flat = network.settings | {"layers": 1, "heads": 8, "head_width": 64, "feed_forward": 2048}
    assert network_of({"end_to_end": end_to_end, "network": flat}) == network
